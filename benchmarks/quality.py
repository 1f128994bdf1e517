"""The gains of the shipped add-on for each task, on $REBAIR_DATA/data/eval unless it is named.

python benchmarks/quality.py [ROW]...
"""

import sys
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from common import DATA, EVAL_SCENES, unrelated_to
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk import wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.ops.colour import to_bytes

WEIGHTS, BICUBIC = DATA / "weights", nn.Upsample(scale_factor=3, mode="bicubic")
DCTLSA, FORMAT_1 = WEIGHTS / "DCTLSA_x4.pth", Path(__file__).parents[1] / "tests/stored/1/general"
UNRELATED = [Scene(s.name, (s.photos[0], unrelated_to(s))) for s in EVAL_SCENES[::3]]
REAL_ZOOM = [
    Scene(case.name, (case / "target.png", case / "ref_1.jpg"), case / "input.png")
    for case in sorted((DATA / "real_zoom").iterdir())
]


class Shake(Degradation):
    """Along a diagonal of 11 pixels."""

    def __call__(self, target: Tensor, scale: float, random: object) -> Tensor:
        kernel = torch.eye(11).expand(3, 1, 11, 11) / 11
        return to_bytes(F.conv2d(F.pad(target, (5,) * 4, "reflect"), kernel, groups=3)) / 255


class Row(NamedTuple):
    model: Any
    damage: Degradation = Degradation()
    scale: float | None = None
    options: dict[str, Any] | None = None
    """Of `wrap`."""
    scenes: list[Scene] = EVAL_SCENES


ROWS = {
    "default-x4": Row("blind"),
    "default-x2": Row("blind", scale=2),
    "default-x4-jpeg75": Row("blind", Degradation("bicubic,jpeg:75")),
    "default-real-world": Row("blind", Degradation("real-world")),
    "default-blur": Row("blind", Degradation("blur:2"), 1),
    "default-shake": Row("blind", Shake(), 1),
    "default-noise25": Row("blind", Degradation("noise:25"), 1),
    "default-camera": Row("blind", Degradation("camera:8,jpeg:92"), 1),
    "default-jpeg10": Row("blind", Degradation("jpeg:10"), 1),
    "default-jpeg92": Row("blind", Degradation("jpeg:92"), 1),
    "default-real-zoom": Row("blind", scale=1, scenes=REAL_ZOOM),
    "x4": Row("tiny-edsr-x4"),
    "x4-dctlsa": Row(DCTLSA),
    "x4-craft": Row(WEIGHTS / "CRAFT_x4_ntire24_team34.pth"),
    "x3": Row(BICUBIC),
    "x2.5": Row(BICUBIC, scale=2.5),
    "x2-dctlsa": Row(WEIGHTS / "DCTLSA_x2.pth"),
    "x4-jpeg75": Row("tiny-real-x4", Degradation("bicubic,jpeg:75")),
    "real-world": Row("tiny-real-x4", Degradation("real-world")),
    "blur": Row("tiny-denoise", Degradation("blur:2")),
    "shake": Row("tiny-denoise", Shake()),
    "noise25": Row("tiny-denoise", Degradation("noise:25")),
    "noise50": Row("tiny-denoise", Degradation("noise:50")),
    "noise25-dncnn": Row(WEIGHTS / "dncnn_25_gray.pth", Degradation("noise:25")),
    "jpeg10": Row("tiny-jpeg", Degradation("jpeg:10")),
    "jpeg30": Row("tiny-jpeg", Degradation("jpeg:30")),
    "real-zoom": Row("tiny-denoise", scenes=REAL_ZOOM),
    "fast": Row(DCTLSA, options={"quality": "fast"}),
    "ccn": Row(DCTLSA, options={"matchers": "ccn"}),
    "flow": Row(DCTLSA, options={"matchers": "flow"}),
    "format-1": Row(DCTLSA, options={"addon": FORMAT_1}),
}

if __name__ == "__main__":
    print("| Task | Bare PSNR | Gain | Easy | Medium | Hard | Worst scene | Unrelated |")
    for name in sys.argv[1:] or ROWS:
        model, damage, scale, options, scenes = ROWS[name]
        score = Scorer(wrap(model, **options or {}), scale)
        rows = [score(scene, damage) for scene in scenes]
        kinds = ("", "easy", "medium", "hard")
        gains = [[row.gain for row in rows if row.name.startswith(kind)] for kind in kinds]
        controls = UNRELATED if scenes is EVAL_SCENES and not options else []
        gains += [[min(gains[0])], [score(scene, damage).gain for scene in controls]]
        cells = [f"{fmean(column):+.3f}" if column else "" for column in gains]
        bare = fmean(row.backbone.psnr for row in rows)
        print(f"| {name} | {bare:.2f} | {' | '.join(cells)} |", flush=True)
