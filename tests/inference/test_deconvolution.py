"""A blur that references reveal is undone, and one that no single kernel describes is not."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch

from rebair_sdk import Region, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.inference.deconvolution import blur_radius, deconvolution
from rebair_sdk.io import read_photo
from rebair_sdk.ops import resize, size_of
from rebair_sdk.samples import LEFT

SHARP = read_photo(LEFT)[..., 120:312, 250:506]
COVERED, BEYOND = Region(0, 0, 192, 176), Region(0, 192, 192, 256)


def degraded(text, seed=0):
    return Degradation(text)(SHARP, 1, np.random.default_rng(seed))


def partly_restored(image):
    """As if a reference had covered two thirds, and had been heeded in part."""
    result = image.clone()
    COVERED.of(result).lerp_(COVERED.of(SHARP), 0.7)
    return result


@pytest.mark.parametrize(
    ("damage", "radius"), [("shake:18", 18 / math.sqrt(12)), ("defocus:5", 5 / math.sqrt(2))]
)
def test_the_blur_is_measured_and_undone_beyond_the_reference(device, damage, radius):
    image = degraded(f"{damage},noise:1")
    image, result = image.to(device), partly_restored(image).to(device)
    assert blur_radius(image, image, result) == pytest.approx(radius, rel=0.15)
    undone = result + deconvolution(image, image, result, size_of(image))
    before, after, target = (BEYOND.of(x.cpu()) for x in (result, undone, SHARP))
    assert psnr(after, target) > psnr(before, target) + 1


@pytest.mark.parametrize("elsewhere", ["noise:1", "shake:18", "defocus:3", "shake:50"])
def test_a_blur_that_varies_costs_little(elsewhere):
    image = degraded(elsewhere, seed=3)
    COVERED.of(image).copy_(COVERED.of(degraded("shake:18")))
    result = partly_restored(image)
    undone = result + deconvolution(image, image, result, size_of(image))
    assert psnr(undone, SHARP) > psnr(result, SHARP) - 0.2


@pytest.mark.parametrize("damage", ["jpeg:20", "noise:20", "camera:8"])
def test_other_damage_is_not_taken_for_blur(damage):
    image = degraded(damage)
    assert deconvolution(image, image, partly_restored(image), size_of(image)) is None


def test_each_image_of_a_batch_has_its_own_blur_or_none():
    images = torch.cat([degraded("shake:12"), degraded("shake:18", 1), degraded("shake:18")])
    results = torch.cat([*map(partly_restored, images[:2].split(1)), images[2:]])
    together = deconvolution(images, images, results, size_of(images))
    alone = deconvolution(images[1:2], images[1:2], results[1:2], size_of(images))
    torch.testing.assert_close(together[1:2], alone, atol=1e-3, rtol=0)
    assert not together[2].any()


def test_it_obeys_the_mask_and_the_strength_and_is_not_credited_to_references():
    restorer, image, reference = wrap("blind"), degraded("shake:14"), COVERED.of(SHARP)
    whole = restorer.restore(image, reference, 1)
    bare, change = whole.backbone_image, whole.image - whole.backbone_image
    assert psnr(BEYOND.of(whole.image), BEYOND.of(SHARP)) > 1 + psnr(
        BEYOND.of(bare), BEYOND.of(SHARP)
    )
    assert whole.added[:, BEYOND.left // 4 :].mean() < BEYOND.of(change).abs().mean() / 10

    half = restorer.restore(image, reference, 1, strength=0.5)
    torch.testing.assert_close(half.image, bare + change / 2)
    mask = torch.zeros(size_of(image), dtype=torch.bool)
    mask[:, BEYOND.left :] = True
    masked = restorer.restore(image, reference, 1, mask=mask)
    assert torch.equal(BEYOND.of(masked.image), BEYOND.of(bare))


@pytest.mark.parametrize(("channels", "scale"), [(1, 1), (3, 1.5), (3, 0.75)])
def test_at_any_scale_in_grey_and_while_training(channels, scale):
    image, target = (x[:, :channels, :141, :203] for x in (degraded("shake:14"), SHARP))
    restorer = wrap("blind").train()
    with patch("rebair_sdk.inference.refining.deconvolution", return_value=None):
        without = restorer(image, target[..., :150], scale)
    output = restorer(image, target[..., :150], scale)
    output.sum().backward()
    target = resize(target, size_of(output))
    assert psnr(output.detach(), target) > psnr(without.detach(), target) + 0.2
    assert any(weight.grad is not None and weight.grad.any() for weight in restorer.parameters())


def test_a_widely_blurred_image_in_a_batch_keeps_its_own_mask():
    sharp = read_photo(LEFT)[..., 100:356, 250:506]
    images = torch.cat([sharp, Degradation("shake:30")(sharp, 1, np.random.default_rng(0))])
    restorer, masks = wrap("blind", quality="fast"), torch.zeros(2, 1, 256, 256, dtype=torch.bool)
    masks[1, ..., 192:] = True
    change = restorer(images, sharp, 1, mask=masks)[1] - restorer(images[1:], scale=1)[0]
    assert change[..., :128].abs().mean() > 0.02
    assert not change[..., 192:].any()
