"""The figures that the docs promise, measured on the real data."""

from pathlib import Path
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file

from rebair_sdk import Degradation, psnr, wrap
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.images import read_picture
from rebair_sdk.scenes import as_target, find_scenes


@pytest.mark.parametrize(("scale", "floor"), [(4, 31.2), (2, 37.3)])
def test_set5(shared, scale, floor):
    restorer, folder, scores = wrap(f"tiny-edsr-x{scale}"), shared / "data/set5", []
    for path in sorted(folder.glob("HR/*.png")):
        output = restorer.restore(folder / f"LR_bicubic/X{scale}/{path.stem}x{scale}.png").image
        scores.append(psnr(output, as_target(read_picture(path).colour, scale, 3)))
    assert len(scores) == 5
    assert fmean(scores) >= floor


@pytest.mark.parametrize(
    ("backbone", "part", "floor"),
    [
        ("tiny-edsr-x4", slice(None), 1.9),
        ("DCTLSA_x4.pth", slice(0, None, 2), 1.8),
        ("CRAFT_x4_ntire24_team34.pth", slice(1, None, 2), 1.5),
    ],
)
def test_gain(shared, backbone, part, floor):
    score = Scorer(wrap(shared / "data/weights" / backbone if "." in backbone else backbone))
    gains = [score(scene, Degradation()).gain for scene in find_scenes(shared / "data/eval")[part]]
    assert fmean(gains) >= floor
    assert min(gains) > -0.1


def test_weights_are_fp16_small_and_have_a_card():
    root = Path(__file__).parents[1]
    files = [*root.glob("rebair_sdk/**/*.safetensors"), *root.glob("plugins/**/*.safetensors")]
    assert 0 < sum(path.stat().st_size for path in files) <= 30e6
    for path in files:
        assert {weight.dtype for weight in load_file(path).values()} == {torch.float16}
        assert "examples/recipes/" in (path.parent / "README.md").read_text()


def test_a_denoiser_that_it_never_met_gains_and_is_not_harmed(shared):
    restorer = wrap(shared / "data/weights/dncnn_25_gray.pth")
    scenes = find_scenes(shared / "data/eval")[::5]
    gains = [Scorer(restorer)(scene, Degradation("noise:25")).gain for scene in scenes]
    assert fmean(gains) > 0.6
    assert min(gains) > -0.1
