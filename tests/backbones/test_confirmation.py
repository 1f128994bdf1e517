"""Guessed ranges and settings: right, or refused with the remedy, and never rubbish in silence."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import PaddedNet
from look_alikes import Around, trained
from rebair_edsr.network import EDSR
from rebair_sdk import BackboneSpec, RebairError, RebairWarning, wrap
from rebair_sdk.ops import resize
from rebair_sdk.testing import photo

pytestmark = pytest.mark.filterwarnings("error::rebair_sdk.RebairWarning")


def in_ranges(net, takes, gives):
    return Around(
        net,
        lambda image: (image - takes[0]) / (takes[1] - takes[0]),
        lambda output: output * (gives[1] - gives[0]) + gives[0],
    )


def output_of(model, **options):
    return wrap(model, addon=None, precision="fp32", **options)(photo(16, 16))


@pytest.mark.filterwarnings("ignore:.*so those are used")
@pytest.mark.parametrize("name", ["tiny-edsr-x2", "tiny-edsr-x4", "tiny-denoise"])
@pytest.mark.parametrize(
    ("takes", "gives"),
    [((0, 255), (0, 255)), ((0, 1), (-1, 1)), ((-1, 1), (0, 1)), ((0, 1), (0, 255))],
)
def test_a_trained_modules_range_is_found(name, takes, gives):
    net = trained(name)
    torch.testing.assert_close(output_of(in_ranges(net, takes, gives)), net(photo(16, 16)))


def test_a_range_that_only_restores_better_is_taken_aloud():
    net = trained()
    idle, working = nn.Upsample(scale_factor=2), in_ranges(net, (0, 255), (0, 255))
    model = Around(after=lambda image: working(image) if image.max() > 1 else idle(image))
    with pytest.warns(RebairWarning, match=r'"pixel_range": \[0, 255\].*so those are used'):
        torch.testing.assert_close(output_of(model), net(photo(16, 16)))


def oversharpened(image):
    """Loses to bicubic, as models that invent texture do."""
    return image + 4 * (image - F.avg_pool2d(image, 3, 1, 1, count_include_pad=False))


def test_a_range_that_cannot_be_proved_is_refused_with_the_remedy():
    net = Around(trained("tiny-edsr-x4"), after=oversharpened)
    torch.testing.assert_close(output_of(net), net(photo(16, 16)))
    model = in_ranges(net, (0, 1), (-1, 1))
    with pytest.raises(RebairError, match=r'"output_range": \[-1, 1\].*settings='):
        wrap(model)
    torch.testing.assert_close(output_of(model, settings={"output_range": [-1, 1]}), output_of(net))


def test_a_stated_range_is_believed():
    net, ends = trained(), (-2, 3)
    model = in_ranges(net, ends, ends)
    for output in (
        output_of(model, settings={"pixel_range": ends}),
        output_of(BackboneSpec(model, "Stated", pixel_range=ends)),
    ):
        torch.testing.assert_close(output, net(photo(16, 16)))


@pytest.mark.parametrize("ends", [255, (1, 0), (0, 1, 2), ("0", "1"), (0, float("inf"))])
def test_a_range_is_two_rising_numbers(ends):
    with pytest.raises(RebairError, match="pixel_range is two numbers"):
        wrap(nn.Identity(), settings={"pixel_range": ends})


SOUND = {
    "weak": lambda: nn.Upsample(scale_factor=4),
    "untrained, with a skip": PaddedNet,
    "blurs": lambda: nn.AvgPool2d(3, 1, 1),
    "brightens": lambda: Around(trained(), after=lambda image: image.clamp(min=0) ** 0.4),
    "lifts": lambda: Around(after=lambda image: image + 0.2),
    "dehazes": lambda: Around(after=lambda image: (image - 0.2) / 0.8),
    "tints": lambda: Around(trained("tiny-denoise"), after=lambda image: image.flip(1) * 0.7),
    "inverts": lambda: Around(after=lambda image: 1 - image),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_weak_or_colour_changing_model_is_left_as_it_is(name):
    model = SOUND[name]()
    assert torch.equal(output_of(model), model(photo(16, 16)))


def test_untrained_weights_are_wrapped_as_they_are_with_a_warning():
    model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))
    with pytest.warns(RebairWarning, match="does not resemble.*untrained.*pixel_range"):
        assert torch.equal(output_of(model), model(photo(16, 16)))


@pytest.mark.parametrize(("res_scale", "img_range"), [(0.1, 255), (1, 1), (0.1, 1)])
def test_what_an_edsr_file_does_not_record_is_found(res_scale, img_range, tmp_path):
    net = trained()
    weights = {name: weight.clone() for name, weight in net.state_dict().items()}
    for name, weight in weights.items():
        weight /= (res_scale if "conv2" in name else 1) * (255 / img_range if "bias" in name else 1)
    torch.save(weights, tmp_path / "model.pth")
    torch.testing.assert_close(output_of(tmp_path / "model.pth"), net(photo(16, 16)))


def test_a_file_that_no_usual_setting_suits_is_warned_of():
    weights = dict(trained().state_dict())
    weights["conv_last.bias"] = weights["conv_last.bias"] + 40
    with pytest.warns(RebairWarning, match="does not resemble.*img_range, mean, res_scale"):
        wrap(weights)
    wrap(weights, settings={"res_scale": 1, "img_range": 255, "mean": [0.45, 0.44, 0.4]})


def test_settings_that_the_user_gives_are_never_replaced():
    net = trained()
    model = EDSR(2, len(net.conv_first.weight), len(net.body), res_scale=0.1)
    model.load_state_dict(net.state_dict())
    output = output_of(net.state_dict(), settings={"res_scale": 0.1})
    torch.testing.assert_close(output, model(photo(16, 16)))


def test_trial_runs_leave_the_callers_random_numbers():
    model = Around(after=lambda image: image + 0.001 * torch.randn_like(image))
    state = torch.get_rng_state()
    wrap(model, addon=None)
    assert torch.equal(torch.get_rng_state(), state)


def test_an_image_in_minus_one_to_one_is_refused():
    restorer, image = wrap("tiny-edsr-x2"), photo(40, 40)
    for wrong in (2 * image - 1, (2 * image - 1).half()):
        with pytest.raises(RebairError, match=r"-1\.\.1"):
            restorer(wrong)
    with pytest.raises(RebairError, match=r"-1\.\.1"):
        restorer.restore((2 * image - 1)[0].permute(1, 2, 0).numpy())
    with pytest.raises(RebairError, match=r"-1\.\.1"):
        restorer(image, [image / 2 - 1])


def test_unclipped_noise_and_ringing_are_not_taken_for_another_range():
    restorer = wrap("tiny-denoise", addon=None)
    restorer(torch.randn(1, 3, 128, 128) * 75 / 255)
    restorer(resize(torch.rand(1, 3, 8, 8).round(), (64, 64)).clamp(min=-0.2))
