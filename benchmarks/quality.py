"""The gains of the shipped add-on on $REBAIR_DATA/data/eval, for each task.

python benchmarks/quality.py [ROW]...
"""

import sys
from statistics import fmean

from common import DATA, EVAL_SCENES, unrelated_to
from torch import nn

from rebair_sdk import Degradation, wrap
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.scenes import Scene

WEIGHTS, BICUBIC = DATA / "weights", nn.Upsample(scale_factor=3, mode="bicubic")
# The backbone, the damage and the scale.
ROWS = {
    "x4": ("tiny-edsr-x4", "bicubic", None),
    "x4-dctlsa": (WEIGHTS / "DCTLSA_x4.pth", "bicubic", None),
    "x4-craft": (WEIGHTS / "CRAFT_x4_ntire24_team34.pth", "bicubic", None),
    "x3": (BICUBIC, "bicubic", None),
    "x2.5": (BICUBIC, "bicubic", 2.5),
    "x2-dctlsa": (WEIGHTS / "DCTLSA_x2.pth", "bicubic", None),
    "real-world": ("tiny-real-x4", "real-world", None),
    "blur": ("tiny-denoise", "blur:2", None),
    "noise25": ("tiny-denoise", "noise:25", None),
    "noise50": ("tiny-denoise", "noise:50", None),
    "noise25-dncnn": (WEIGHTS / "dncnn_25_gray.pth", "noise:25", None),
    "jpeg10": ("tiny-jpeg", "jpeg:10", None),
    "jpeg30": ("tiny-jpeg", "jpeg:30", None),
}
UNRELATED = [Scene(s.name, (s.photos[0], unrelated_to(s))) for s in EVAL_SCENES[::3]]

if __name__ == "__main__":
    print("| Task | Bare PSNR | Gain | Easy | Medium | Hard | Worst scene | Unrelated |")
    for name in sys.argv[1:] or ROWS:
        model, damage, scale = ROWS[name]
        score = Scorer(wrap(model), scale)
        rows = [score(scene, Degradation(damage)) for scene in EVAL_SCENES]
        control = fmean(score(scene, Degradation(damage)).gain for scene in UNRELATED)
        kinds = ("", "easy", "medium", "hard")
        gains = [fmean(row.gain for row in rows if row.name.startswith(kind)) for kind in kinds]
        cells = [f"{gain:+.2f}" for gain in (*gains, min(row.gain for row in rows), control)]
        bare = fmean(row.backbone.psnr for row in rows)
        print(f"| {name} | {bare:.2f} | {' | '.join(cells)} |", flush=True)
