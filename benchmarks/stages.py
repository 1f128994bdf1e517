"""Where the time of one call goes."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from unittest.mock import patch

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.inference import network, pipeline, restorer, result
from rebair_sdk.refiner.aligning_stage import AligningStage

STAGES = {
    "reading": [(restorer, "as_picture"), (restorer, "for_each_image")],
    "backbone": [(Backbone, "at_size")],
    "placing": [(pipeline.Pipeline, name) for name in ("place", "network_inputs")],
    "matching": [(network.Matching, "__call__")],
    "aligning and fusing": [(AligningStage, "forward")],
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
