"""The shipped weights' quality: on photos that every clone has, then on the full data.

Each floor is at most about 0.1 dB under what was measured, and no photo here was trained on.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import skimage.data
import torch
from safetensors.torch import load_file
from torch import nn

from rebair_sdk import psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import as_target, find_scenes
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.io import as_picture, read_photo, read_picture
from rebair_sdk.ops.metrics import rgb_psnr
from rebair_sdk.samples import LEFT, RIGHT

NEVER_MET = {
    "nearest": nn.Upsample(scale_factor=4),
    "box": nn.AvgPool2d(3, 1, 1, count_include_pad=False),
}


def degraded(target, text, scale):
    return Degradation(text)(target, scale, np.random.default_rng(0))


@pytest.mark.parametrize(("scale", "floor"), [(4, 30.52), (2, 35.41)])
def test_the_small_edsrs_on_scikit_images_photos(scale, floor):
    restorer = wrap(f"tiny-edsr-x{scale}", precision="fp32")
    photos = skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()
    targets = [as_picture(photo[:288, :400]).colour for photo in photos]
    assert fmean(psnr(restorer(degraded(t, "bicubic", scale)), t) for t in targets) >= floor


@pytest.mark.parametrize(
    ("backbone", "damage", "least_psnr", "least_gain"),
    [
        ("tiny-edsr-x4", "bicubic", 24.65, 3.1),
        ("tiny-edsr-x2", "bicubic", 30.4, 2.75),
        ("tiny-real-x4", "real-world", 21.7, 2.15),
        ("tiny-denoise", "noise:25", 31.45, 1.7),
        ("tiny-denoise", "blur:2", 22.95, 4.9),
        ("tiny-jpeg", "jpeg:10", 27.8, 2.3),
        ("nearest", "bicubic", 21.95, 3.6),
        ("box", "noise:25", 26.3, 3.3),
    ],
)
def test_gain_from_the_sample_pairs_second_view(backbone, damage, least_psnr, least_gain):
    target = read_photo(LEFT)[..., 100:340, 220:540]
    reference = read_photo(RIGHT)[..., 80:360, 130:530]
    restorer = wrap(NEVER_MET.get(backbone, backbone))
    result = restorer.restore(degraded(target, damage, restorer.backbone.scale), [reference])
    bare = psnr(result.backbone_image, target)
    assert bare >= least_psnr
    assert psnr(result.image, target) - bare >= least_gain


@pytest.mark.parametrize(("scale", "floor"), [(4, 31.37), (2, 37.32)])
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
        ("blind", slice(0, None, 3), 2.62),
        ("DCTLSA_x4.pth", slice(1, None, 6), 1.75),
        ("CRAFT_x4_ntire24_team34.pth", slice(2, None, 6), 0.87),
    ],
)
def test_gain(shared, backbone, part, floor):
    score = Scorer(wrap(shared / "data/weights" / backbone if "." in backbone else backbone))
    gains = [score(scene, Degradation()).gain for scene in find_scenes(shared / "data/eval")[part]]
    assert fmean(gains) >= floor
    assert min(gains) > -0.1


def test_weights_are_fp16_small_and_have_a_card():
    root = Path(__file__).parents[2]
    files = [*root.glob("rebair_sdk/**/*.safetensors"), *root.glob("plugins/**/*.safetensors")]
    assert 0 < sum(path.stat().st_size for path in files) <= 30e6
    for path in files:
        assert {weight.dtype for weight in load_file(path).values()} == {torch.float16}
        assert "examples/recipes/" in (path.parent / "README.md").read_text()


def test_a_denoiser_that_it_never_met_gains_and_is_not_harmed(shared):
    restorer = wrap(shared / "data/weights/dncnn_25_gray.pth")
    scenes = find_scenes(shared / "data/eval")[::9]
    gains = [Scorer(restorer)(scene, Degradation("noise:25")).gain for scene in scenes]
    assert fmean(gains) > 1.18
    assert min(gains) > -0.1


def test_the_default_removes_real_noise_and_leaves_soft_photos_alone(shared):
    restorer, gains = wrap("blind"), []
    for path in sorted(shared.glob("data/real_noise/*_real.png"))[::2]:
        noisy, mean = read_photo(path), read_photo(str(path).replace("_real", "_mean"))
        gains.append(rgb_psnr(restorer(noisy, scale=1), mean) - rgb_psnr(noisy, mean))
        assert rgb_psnr(restorer(mean, scale=1), mean) > 41.7
    assert fmean(gains) > 3
    assert min(gains) > 0
