"""Where the time of one call goes."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from unittest.mock import patch

from rebair_sdk import placement, restorer, result, tile_matching
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.refiner.stage import Stage

STAGES = {
    "reading": [(restorer, "as_picture"), (restorer, "as_references")],
    "backbone": [(Backbone, "__call__")],
    "placing": [(placement.Survey, name) for name in ("__init__", "placements", "second_tries")],
    "matching": [(tile_matching.TileMatching, "__call__")],
    "refining": [(Stage, "forward")],
    "saving": [(result.Result, "save")],
}


def breakdown(work: Callable[[], object]) -> tuple[float, str]:
    """The seconds that it takes, and each stage's share of them."""
    spent = Counter()

    def timed(stage: str, function: Callable) -> Callable:
        def run(*arguments: object, **options: object) -> object:
            start = time.perf_counter()
            outcome = function(*arguments, **options)
            spent[stage] += time.perf_counter() - start
            return outcome

        return run

    with ExitStack() as stack:
        for stage, places in STAGES.items():
            for owner, name in places:
                stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        start = time.perf_counter()
        work()
        total = time.perf_counter() - start
    return total, ", ".join(f"{stage} {spent[stage] / total:.0%}" for stage in STAGES)
