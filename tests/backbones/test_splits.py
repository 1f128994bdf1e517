import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import PaddedNet, awaken, small_addon
from rebair_sdk import BackboneSpec, Encoding, RebairError, Split, wrap
from rebair_sdk.testing import check_backbone, photo


@pytest.mark.parametrize("split", ["image", "last"])
@pytest.mark.parametrize("margin", [0, 3])
def test_a_model_with_padding_and_a_global_skip_meets_the_contract(device, split, margin):
    check_backbone(PaddedNet(margin).to(device), split=split)


@pytest.mark.parametrize("margin", [0, 3])
def test_decoding_is_what_the_model_would_do_with_those_features(margin):
    model, image = PaddedNet(margin), photo(13, 10)
    backbone = wrap(model, split="last").backbone
    features, context = backbone.encode(image)
    change = torch.randn_like(features)

    def add_change(_, inputs):
        changed = inputs[0].clone()
        changed[..., 2 * margin : 2 * margin + 26, 2 * margin : 2 * margin + 20] += change
        return changed

    model.last.register_forward_pre_hook(add_change)
    for _ in range(2):
        assert torch.equal(backbone.decode(features + change, context), model(image))


def test_the_model_runs_once_for_a_restoration():
    model, runs = PaddedNet(), []
    model.body.register_forward_hook(lambda *_: runs.append(1))
    restorer = awaken(wrap(model, split="last", addon=small_addon()))
    runs.clear()
    restorer(photo(16, 16), [photo(40, 40)])
    assert len(runs) == 1


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.small, self.twice, self.unused = (nn.Conv2d(3, 3, 1) for _ in range(3))

    def forward(self, image):
        return self.twice(self.twice(nn.functional.interpolate(self.small(image), scale_factor=2)))


@pytest.mark.parametrize(
    ("layer", "message"),
    [("small", "output's size"), ("twice", "more than once"), ("unused", "does not depend")],
)
def test_a_layer_that_cannot_be_split_at_is_refused(layer, message):
    with pytest.raises(RebairError, match=message):
        wrap(Odd(), split=layer)


class Shuffled(nn.Module):
    """Its last convolution works at the input's size, inside a margin."""

    def __init__(self, factor, margin):
        super().__init__()
        self.factor, self.margin = factor, margin
        self.body, self.last = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 3 * factor**2, 1)

    def forward(self, image):
        features = self.body(F.pad(image, [self.margin] * 4, "replicate"))
        detail = F.pixel_shuffle(self.last(features), self.factor)
        detail = F.pad(detail, [-self.margin * self.factor] * 4)
        return F.interpolate(image, scale_factor=self.factor) + 0.1 * detail


@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize("factor", [2, 3])
def test_a_last_layer_may_be_followed_by_a_pixel_shuffle(factor, margin):
    model, image = Shuffled(factor, margin), photo(13, 10)
    check_backbone(model, split="last")
    backbone = wrap(model, split="last").backbone
    features, context = backbone.encode(image)
    torch.testing.assert_close(features, F.interpolate(model.body(image), scale_factor=factor))
    other = backbone.encode(1 - image).features
    skips = F.interpolate(2 * image - 1, scale_factor=factor)
    torch.testing.assert_close(backbone.decode(other, context), model(1 - image) + skips)


class Unshuffling(nn.Module):
    """Takes even sides in 0..255, and changes its input in place."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 32, 1), nn.PixelShuffle(2))
        self.last = nn.Conv2d(8, 3, 3, padding=1)

    def forward(self, image):
        return decode(self, *encode(self, image, None))


def encode(module, image, size):
    return Encoding(module.body(image.div_(255)), image)


def decode(module, features, skip):
    return 255 * (skip + 0.1 * module.last(features))


@pytest.mark.parametrize("split", ["last", Split(encode, decode)])
@pytest.mark.parametrize("rules", [{}, {"min_size": 24, "square": True, "padding": "symmetric"}])
def test_the_size_rules_and_the_range_hold_for_every_split(split, rules):
    rules = {"size_multiple": 2, "pixel_range": (0, 255), **rules}
    check_backbone(BackboneSpec(Unshuffling(), "Unshuffling", scale=1, split=split, **rules))


def test_a_written_encoder_cannot_overwrite_the_callers_image():
    split = Split(encode, decode)
    spec = BackboneSpec(Unshuffling(), "Mine", 1, split=split, pixel_range=(0, 1))
    wrap(spec).backbone.encode(image := photo(8, 8))
    assert torch.equal(image, photo(8, 8))


def test_the_image_split_has_an_encoder_and_a_decoder_too():
    backbone = wrap(model := PaddedNet()).backbone
    features, context = backbone.encoder(photo(9, 9))
    assert torch.equal(features, model(photo(9, 9)))
    assert torch.equal(backbone.decoder(features + 1, context), features + 1)
