"""The shipped backbones without references: which suits ordinary photos, and what each gains.

python benchmarks/backbones.py
"""

from collections.abc import Sequence
from statistics import fmean

from common import DATA, EVAL_SCENES, set5_psnr, validation_scenes
from torch import nn

from rebair_sdk import psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene
from rebair_sdk.evaluation.cases import make_case


def mean_psnr(
    model: object, scenes: Sequence[Scene], damage: str, scale: int, channels: int
) -> float:
    restorer = wrap(model, addon=None)
    cases = (make_case(scene, Degradation(damage), scale, channels, 0) for scene in scenes)
    return fmean(psnr(restorer(case.image, scale=scale), case.target) for case in cases)


def compare(
    models: list, scenes: Sequence[Scene], damage: str, scale: int, channels: int = 3
) -> None:
    scores = (
        f"{model} {mean_psnr(model, scenes, damage, scale, channels):.2f}" for model in models
    )
    print(f"{damage}, {channels} channels: {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    print("On the validation scenes:")
    for damage in ("bicubic", "noise:2,jpeg:92", "noise:4,jpeg:80"):
        compare(["tiny-edsr-x4", "tiny-real-x4"], validation_scenes(), damage, 4)
    print("On data/eval, where Identity is the input, enlarged if need be:")
    scenes, nothing = EVAL_SCENES, nn.Identity()
    compare([nothing, "tiny-denoise", DATA / "weights/dncnn_25_gray.pth"], scenes, "noise:25", 1, 1)
    for model, damage, scale in [
        ("tiny-denoise", "noise:25", 1),
        ("tiny-denoise", "noise:50", 1),
        ("tiny-jpeg", "jpeg:10", 1),
        ("tiny-jpeg", "jpeg:30", 1),
        ("tiny-real-x4", "real-world", 4),
    ]:
        compare([nothing, model], scenes, damage, scale)
    for name in ("tiny-edsr-x4", "tiny-edsr-x2", "tiny-real-x4"):
        print(f"Set5, {name}: {set5_psnr(wrap(name)):.2f}")
