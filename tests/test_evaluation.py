import numpy as np
import pytest
import torch
from PIL import Image
from skimage import color, metrics

from rebair_sdk import Degradation, RebairError, evaluate, psnr, ssim, wrap
from rebair_sdk.images import Picture
from rebair_sdk.testing import photo


def degrade(text, scale=1, seed=0, image=None):
    return Degradation(text)(
        photo(48, 64) if image is None else image, scale, np.random.default_rng(seed)
    )


def test_psnr_and_ssim_agree_with_scikit_image():
    images = degrade("noise:12"), photo(48, 64)
    a, b = (color.rgb2ycbcr(Picture(image).to_array())[4:-4, 4:-4, 0] for image in images)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    assert psnr(*images) == pytest.approx(metrics.peak_signal_noise_ratio(a, b, data_range=255))
    assert ssim(*images) == pytest.approx(metrics.structural_similarity(a, b, **options))


def test_bicubic_is_pillows():
    expected = Image.fromarray(Picture(photo(48, 64)).to_array()).resize((16, 12), Image.BICUBIC)
    np.testing.assert_array_equal(Picture(degrade("bicubic", 4)).to_array(), expected)


def test_steps_apply_in_order_and_follow_the_seed():
    grey = torch.full((1, 1, 200, 200), 0.5)
    assert degrade("noise:20", 2, image=grey).std() * 255 == pytest.approx(20, rel=0.03)
    assert degrade("noise:20, Bicubic", 2, image=grey).std() * 255 < 10
    assert torch.equal(degrade("blur:1-2,jpeg:20-90"), degrade("blur:1-2,jpeg:20-90"))
    assert not torch.equal(degrade("blur:1-2,jpeg:20-90"), degrade("blur:1-2,jpeg:20-90", seed=1))


@pytest.mark.parametrize(
    "text", ["", "fog:3", "noise", "noise:x", "noise:9-3", "jpeg:101", "blur:nan"]
)
def test_a_bad_degradation_is_refused(text):
    with pytest.raises(RebairError, match="degradation"):
        Degradation(text)


def test_each_scene_is_scored_beside_the_backbone(scenes):
    report = evaluate(wrap("tiny-edsr-x4"), scenes)
    assert [(row.name, row.references) for row in report.scenes[-2:]] == [
        ("scene3", 1),
        ("loose.jpg", 0),
    ]
    assert min(row.gain for row in report.scenes[:-1]) > 1
    assert report.scenes[-1].gain == 0
    assert report.mean.gain == pytest.approx(np.mean([row.gain for row in report.scenes]))
    bare = evaluate(wrap("tiny-edsr-x4", addon=None), scenes)
    assert bare.mean.wrapped == report.mean.backbone


def test_one_scenes_own_folder_can_be_scored(scenes):
    assert [row.references for row in evaluate(wrap("tiny-edsr-x4"), scenes / "scene0").scenes] == [
        1
    ]


def test_a_model_of_scale_one_needs_a_degradation(scenes):
    with pytest.raises(RebairError, match="needs a degradation"):
        evaluate(wrap(torch.nn.Identity()), scenes)
