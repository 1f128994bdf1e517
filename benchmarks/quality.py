"""The gains of the shipped add-on on $REBAIR_DATA/data/eval, and the shipped backbones on Set5.

python benchmarks/quality.py
"""

from statistics import fmean

from common import DATA
from torch import nn

from rebair_sdk import Degradation, psnr, wrap
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.images import read_picture
from rebair_sdk.scenes import Scene, as_target, find_scenes

SCENES = find_scenes(DATA / "eval")
# Each target with the first reference of the scene half the list away.
UNRELATED = [
    Scene(scene.name, (scene.photos[0], SCENES[index - len(SCENES) // 2].photos[1]))
    for index, scene in enumerate(SCENES)
]
ROWS = {
    "tiny-edsr-x4": ("tiny-edsr-x4", "bicubic", SCENES),
    "DCTLSA x4": (DATA / "weights/DCTLSA_x4.pth", "bicubic", SCENES),
    "CRAFT x4": (DATA / "weights/CRAFT_x4_ntire24_team34.pth", "bicubic", SCENES),
    "Bicubic x3": (nn.Upsample(scale_factor=3, mode="bicubic"), "bicubic", SCENES),
    "tiny-edsr-x2": ("tiny-edsr-x2", "bicubic", SCENES),
    "Grey DnCNN, noise 25": (DATA / "weights/dncnn_25_gray.pth", "noise:25", SCENES),
    "Grey DnCNN, an unrelated reference": (
        DATA / "weights/dncnn_25_gray.pth",
        "noise:25",
        UNRELATED,
    ),
    "tiny-edsr-x4, an unrelated reference": ("tiny-edsr-x4", "bicubic", UNRELATED),
}

if __name__ == "__main__":
    for scale in (4, 2):
        restorer, scores = wrap(f"tiny-edsr-x{scale}"), []
        for path in DATA.glob("set5/HR/*.png"):
            result = restorer.restore(DATA / f"set5/LR_bicubic/X{scale}/{path.stem}x{scale}.png")
            scores.append(psnr(result.image, as_target(read_picture(path).colour, scale, 3)))
        print(f"Set5, tiny-edsr-x{scale}: {fmean(scores):.2f} dB")

    print("| Backbone | Bare PSNR | Gain | Easy | Medium | Hard | Worst scene |")
    for name, (model, damage, scenes) in ROWS.items():
        score = Scorer(wrap(model))
        rows = [score(scene, Degradation(damage)) for scene in scenes]
        kinds = ("", "easy", "medium", "hard")
        gains = [fmean(row.gain for row in rows if row.name.startswith(kind)) for kind in kinds]
        cells = [f"{gain:+.2f}" for gain in (*gains, min(row.gain for row in rows))]
        bare = fmean(row.backbone.psnr for row in rows)
        print(f"| {name} | {bare:.2f} | {' | '.join(cells)} |", flush=True)
