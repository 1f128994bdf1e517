"""What tiles and `precision="auto"` cost tiny-edsr-x4 on every second scene of data/eval.

python benchmarks/shortcuts.py
"""

from statistics import fmean
from unittest.mock import patch

from common import EVAL_SCENES

from rebair_sdk import wrap
from rebair_sdk.data import Degradation
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.inference import pipeline


def scores(**options: object) -> list[float]:
    score = Scorer(wrap("tiny-edsr-x4", **options))
    return [score(scene, Degradation()).wrapped.psnr for scene in EVAL_SCENES[::2]]


def compare(name: str, ours: list[float], theirs: list[float]) -> None:
    changes = [a - b for a, b in zip(ours, theirs, strict=True)]
    print(f"{name}: {fmean(changes):+.3f} ({min(changes):+.3f} to {max(changes):+.3f})", flush=True)


if __name__ == "__main__":
    usual = scores()
    compare("auto against fp32", usual, scores(precision="fp32"))
    with patch.object(pipeline, "TILE_SIDE", 384):
        compare("tiled against whole", scores(tile=96), usual)
