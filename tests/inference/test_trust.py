"""No false detail where the input can tell, and a truthful account where it cannot."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from helpers import stereo_pair
from rebair_sdk import Region, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.inference.consistency import consistency
from rebair_sdk.inference.resolution import reductions
from rebair_sdk.io import Picture, as_picture, read_photo
from rebair_sdk.ops import resize, size_of
from rebair_sdk.ops.metrics import rgb_psnr
from rebair_sdk.samples import LEFT, RIGHT
from rebair_sdk.testing import photo

SIGN = Region(56, 30, 104, 178)


@pytest.fixture(scope="module")
def restorer():
    return wrap("blind")


def degraded(target, text, scale=1):
    return Degradation(text)(target, scale, np.random.default_rng(0))


def with_sign(text, size, blur=0):
    sign = Image.new("RGB", SIGN.size[::-1], (228, 226, 215))
    ImageDraw.Draw(sign).text((74, 24), text, "black", ImageFont.load_default(size), anchor="mm")
    whole = Image.fromarray(Picture(stereo_pair()[1]).to_array())
    whole.paste(sign.filter(ImageFilter.GaussianBlur(blur)), (SIGN.left, SIGN.top))
    return as_picture(whole).colour


@pytest.mark.parametrize(("size", "quality"), [(20, 95), (26, 85), (34, 75)])
def test_other_writing_is_not_copied_and_the_same_writing_is(restorer, size, quality):
    truth, other = with_sign("KE 3650", size), with_sign("KF 8906", size)
    image = degraded(truth, f"jpeg:{quality}", 4)
    bare, misled, helped = (SIGN.of(restorer(image, given)) for given in (None, other, truth))
    truth, other = SIGN.of(truth), SIGN.of(other)
    lead, backbones_lead = (psnr(x, truth) - psnr(x, other) for x in (misled, bare))
    assert lead > backbones_lead > 0
    assert psnr(misled, truth) > psnr(bare, truth)
    assert psnr(helped, truth) > psnr(bare, truth) + 6


def test_writing_that_was_blurred_out_stays_so(restorer):
    truth, legible = with_sign("KE 3650", 26, blur=4), with_sign("KE 3650", 26)
    result = SIGN.of(restorer(degraded(truth, "jpeg:90", 4), legible))
    assert psnr(result, SIGN.of(truth)) > psnr(result, SIGN.of(legible)) + 12


def test_writing_that_is_too_small_for_the_input_rests_on_the_reference(restorer):
    def support(size):
        truth = with_sign("KE 3650", size)
        result, cells = restorer.restore(degraded(truth, "bicubic", 4), truth), (17, 20, 23, 32)
        energy = Region(*cells).of(result.added).square()
        return (Region(*cells).of(result.support) * energy).sum() / energy.sum()

    assert support(10) < 0.3 < 0.7 < support(44)


@pytest.mark.parametrize(
    ("damage", "scale"), [("bicubic", 4), ("jpeg:85", 4), ("noise:15", 1), ("blur:1.5,noise:1", 1)]
)
def test_a_result_that_contradicts_its_input_is_found_out(restorer, device, damage, scale):
    truth = with_sign("", 20)
    image = degraded(truth, damage, scale)
    image, bare = image.to(device), restorer(image, scale=scale).to(device)
    assert consistency(image, bare, truth.to(device)).mean() > 0.99
    kept = resize(consistency(image, bare, with_sign("8", 34).to(device)), size_of(truth))
    assert kept[..., 74:86, 99:109].mean() < 0.2
    assert kept[..., :40, :].mean() > 0.99


def test_the_restorer_falls_back_where_an_addon_invents():
    restorer, (image, _, reference) = wrap("tiny-edsr-x4"), stereo_pair()

    def forge(module, inputs, output):
        output[0][..., 70:86, 90:106] += 0.4

    restorer.network.register_forward_hook(forge)
    change = (restorer(image, reference) - restorer(image)).abs()
    assert change[..., 72:84, 92:104].max() < 0.02


def test_detail_fades_out_where_a_reference_ends(restorer):
    target = read_photo(LEFT)[..., 130:290, 260:500]
    result = restorer.restore(degraded(target, "bicubic", 4), target[..., :140])
    whole = (target - result.backbone_image).square().sum((0, 1, 2))
    taken = ((result.image - result.backbone_image) * (target - result.backbone_image)).sum(
        (0, 1, 2)
    )
    steps = taken.view(-1, 4).sum(1) / whole.view(-1, 4).sum(1)
    assert steps[:25].min() > 0.85
    assert steps[36:].abs().max() < 0.05
    assert steps.diff().abs().max() < 0.3


@pytest.mark.parametrize(
    ("levels", "scale", "share"), [(1, 1, 0.3), (2, 1, 0.65), (3, 1, 1), (1, 2, 1)]
)
def test_a_faint_change_is_held_back_unless_the_photo_is_enlarged(levels, scale, share):
    restorer, target = wrap("blind", quality="fast"), stereo_pair()[1]

    def brighten_a_part(module, inputs, output):
        output[0].copy_(inputs[0])[..., 48:96, 64:112] += levels / 255

    restorer.network.register_forward_hook(brighten_a_part)
    image = degraded(target, "noise:10", scale)
    change = restorer(image, target, scale) - restorer(image, scale=scale)
    assert 255 * change[..., 56:88, 72:104].mean() == pytest.approx(share * levels, rel=0.02)


def test_its_own_original_gives_a_photo_back(restorer):
    target = stereo_pair()[1]
    assert rgb_psnr(restorer(degraded(target, "jpeg:80", 4), target), target) > 38


def test_the_printed_figure_is_what_was_gained_and_not_what_was_looked_at(restorer):
    image, target, reference = stereo_pair()
    good = restorer.restore(degraded(target, "jpeg:97"), reference, 1)
    assert good.references[0].benefit < 0.05
    assert "no sharper than the photo" in restorer.restore(target, target, 1).summary[0]
    small = restorer.restore(image, [reference, photo(380, 500)[..., 230:, 300:].flip(3)])
    assert small.references[0].benefit > 0.6
    assert "added detail to" in small.summary[0]
    assert "no match: nothing of the photo was found in it. Use" in small.summary[1]


@pytest.mark.parametrize(
    ("damage", "least", "most"),
    [
        ("bicubic", 1, 1),
        ("noise:30", 1, 1),
        ("blur:1.5", 1, 1),
        ("blur:6", 2, 3),
        ("shake:40", 3, 3),
    ],
)
def test_the_true_resolution(device, damage, least, most):
    sharp = read_photo(LEFT)
    found = reductions(torch.cat([degraded(sharp, damage), sharp, 0 * sharp]).to(device))
    assert least <= found[0] <= most
    assert found[1:] == [1, 1]


def test_a_sharp_subject_on_a_soft_background_keeps_its_resolution():
    sharp, subject = read_photo(LEFT), Region(200, 330, 300, 430)
    image = degraded(sharp, "defocus:14")
    subject.of(image).copy_(subject.of(sharp))
    assert reductions(image) == [1]


def test_a_long_shake_is_undone_with_a_second_view(restorer):
    target, reference = (read_photo(path)[..., 60:444, 150:550] for path in (LEFT, RIGHT))
    image = degraded(target, "shake:40")
    result = restorer.restore(image, reference, 1)
    assert psnr(result.image, target) > psnr(image, target) + 2
    assert torch.equal(result.backbone_image, restorer(image, scale=1))
