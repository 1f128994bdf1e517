"""Each of the contract tests fails on the mistake that it is there for."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from look_alikes import Around, Windowed, trained
from rebair_edsr.network import EDSR
from rebair_sdk import Adaptation, BackboneSpec, Match, Matcher, Split, describe
from rebair_sdk.testing import check_adaptation, check_backbone, check_matcher


def edsr(**changes):
    return replace(describe(trained()), **changes)


def scaled_split(factor):
    encode, decode = edsr().split
    return Split(encode, lambda *arguments: factor * decode(*arguments))


class OffInBf16(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

    def forward(self, image):
        features = self.first(image)
        return image + 0.1 * self.last(features + 9 * (features.dtype != torch.float32))


def whole_image_mean(image):
    return image - 0.5 * image.mean((2, 3), keepdim=True) + 0.2


MISTAKES = {
    "scale": lambda: edsr(scale=1, split=None),
    "channels": lambda: BackboneSpec(nn.Conv2d(1, 1, 1), "Grey", scale=1),
    "size rule": lambda: BackboneSpec(Windowed(4), "Windowed", scale=1, size_multiple=2),
    "any_scale": lambda: edsr(any_scale=True),
    "decoding the features": lambda: edsr(split=scaled_split(1.01)),
    "pixel_range": lambda: edsr(pixel_range=(0, 255), split=None),
    "feature_unit: 1 is too small": lambda: edsr(feature_unit=1),
    "feature_unit: 255 is too large": lambda: replace(
        describe(EDSR(2, 8, 1, img_range=1)), feature_unit=255
    ),
    "precisions": lambda: BackboneSpec(OffInBf16(), "Off", 1, precisions=("fp32", "bf16")),
    "tileable": lambda: BackboneSpec(Around(after=whole_image_mean), "Mean", 1, tileable=True),
    "adaptable": lambda: edsr(adaptable=("body.", "trunk.")),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_field_of_a_spec_is_verified(mistake):
    with pytest.raises(AssertionError, match=mistake):
        check_backbone(MISTAKES[mistake]())


def test_a_checkpoint_is_compared_with_the_network_that_it_came_from():
    model = EDSR(2, 8, 1, res_scale=0.3)
    check_backbone(model.state_dict(), expected=model, settings={"res_scale": 0.3})
    with pytest.raises(AssertionError, match="not the model's own"):
        check_backbone(model.state_dict(), expected=model)


class Overconfident(Matcher):
    role = "precise"

    def match(self, image, reference, hint):
        flow = torch.tensor([-3.5, 2.5]).view(1, 2, 1, 1).expand(1, 2, *image.shape[2:])
        return Match(flow, torch.full_like(image[:, :1], 100))


def test_a_confidence_in_percent_is_noticed():
    with pytest.raises(AssertionError, match=r"not within 0\.\.1"):
        check_matcher(Overconfident())


class Unfreezing(Adaptation):
    def adapt(self, backbone, image, references):
        backbone.module.requires_grad_()
        return backbone


def test_an_adaptation_that_unfreezes_the_original_is_noticed():
    with pytest.raises(AssertionError, match="trainable"):
        check_adaptation(Unfreezing())
