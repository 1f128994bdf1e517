import shutil
from dataclasses import astuple

import numpy as np
import pytest
import torch
from skimage import color, metrics

from rebair_sdk import RebairError, evaluate, psnr, ssim, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.evaluation.perceptual import Lpips
from rebair_sdk.io import Picture
from rebair_sdk.testing import photo


def test_psnr_and_ssim_agree_with_scikit_image():
    images = Degradation("noise:12")(photo(48, 64), 1, np.random.default_rng(0)), photo(48, 64)
    a, b = (color.rgb2ycbcr(Picture(image).to_array())[4:-4, 4:-4, 0] for image in images)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    assert psnr(*images) == pytest.approx(metrics.peak_signal_noise_ratio(a, b, data_range=255))
    assert ssim(*images) == pytest.approx(metrics.structural_similarity(a, b, **options))


def test_a_batch_gets_its_mean_ssim():
    a, b = torch.rand(2, 3, 1, 24, 24)
    assert ssim(a, b) == pytest.approx(np.mean([ssim(a[n, None], b[n, None]) for n in range(3)]))


@pytest.mark.parametrize("score", [psnr, ssim])
@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (torch.rand(1, 3, 30, 30), torch.rand(1, 3, 30, 31), "one shape"),
        (torch.rand(1, 3, 30, 30), torch.rand(1, 1, 30, 30), "one shape"),
        (torch.rand(3, 30, 30), torch.rand(3, 30, 30), "N x C x H x W"),
        (np.zeros((1, 3, 30, 30)), torch.rand(1, 3, 30, 30), "float tensors"),
        (torch.rand(1, 3, 8, 30), torch.rand(1, 3, 8, 30), "too small"),
    ],
)
def test_what_cannot_be_scored_is_refused(score, a, b, message):
    with pytest.raises(RebairError, match=message):
        score(a, b)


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


def test_a_fractional_scale_is_reduced_and_restored(scenes):
    easier, usual = (evaluate(wrap("tiny-edsr-x4"), scenes / "scene0", scale=s) for s in (2.5, 6.5))
    assert easier.mean.backbone.psnr > usual.mean.backbone.psnr + 1
    assert easier.mean.gain > 1
    with pytest.raises(RebairError, match="scale must be from 1"):
        evaluate(wrap("tiny-edsr-x4"), scenes, scale=0)


def test_a_choice_of_references(scenes, tmp_path):
    for name, source in {"target": "0/target", "a": "3/ref", "b": "0/ref", "c": "2/ref"}.items():
        shutil.copy(scenes / f"scene{source}.png", tmp_path / f"{name}.png")
    rows = {
        choice: evaluate(wrap("tiny-edsr-x4"), tmp_path, references=choice).mean
        for choice in ("none", "first:1", "last:1", "last:2", "best")
    }
    assert [row.references for row in rows.values()] == [0, 1, 1, 2, 1]
    assert [row.gain > 1 for row in rows.values()] == [False, False, False, True, True]
    report = evaluate(wrap("tiny-edsr-x4", device="cpu"), tmp_path, references="best", seed=3)
    facts = report.to_dict()
    assert facts["scenes"][0]["reference_names"] == ("b.png",)
    assert [facts[key] for key in ("device", "references", "seed", "scale")] == [
        "cpu",
        "best",
        3,
        4,
    ]
    with pytest.raises(RebairError, match="first:N"):
        evaluate(wrap("tiny-edsr-x4"), tmp_path, references="first:0")


def test_a_suite_is_scored_by_kind_of_damage(scenes):
    restorer = wrap("tiny-edsr-x2", addon=None)
    report = evaluate(restorer, scenes, "div2k-mc")
    assert [row.name for row in report.domains] == [
        "BlurJPEG",
        "BlurNoise",
        "NoiseJPEG",
        "BlurNoiseJPEG",
    ]
    assert report.domains[1].backbone == evaluate(restorer, scenes, "BlurNoise").mean.backbone
    assert report.mean.backbone != evaluate(restorer, scenes, "div2k-mc", seed=1).mean.backbone


@pytest.mark.usefixtures("alexnet_stand_in")
def test_lpips_parameters_time_and_memory(scenes):
    restorer = wrap("tiny-edsr-x4")
    report = evaluate(restorer, scenes / "scene0", lpips=True)
    assert 0 < report.mean.wrapped.lpips < report.mean.backbone.lpips
    sizes = [sum(w.numel() for w in m.parameters()) for m in (restorer, restorer.backbone.module)]
    assert astuple(report.parameters) == (sizes[0], sum(sizes), sum(sizes) + 1_507_503)
    assert report.mean.seconds > 0
    assert report.peak_memory_gb > 0

    tiny = photo(19, 19), photo(19, 19).flip(3)
    assert Lpips(restorer.device)(*tiny, 4) > Lpips(restorer.device)(tiny[0], tiny[0], 4) == 0
