"""What a stage is given, and what it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Encoding
from rebair_sdk.matching.batch import ReferenceBatch
from rebair_sdk.pixels import Size, pad_to, resize, size_of, to_rgb

DETAIL_GAIN = 8.0
"""Brings differences between images, which are small, to about the size of other inputs."""


@dataclass
class FeatureTap:
    """The backbone's features F, in units near 0..1 and at the size of the draft."""

    backbone: Backbone
    encoding: Encoding
    size: Size

    @cached_property
    def features(self) -> Tensor:
        return resize(self.encoding.features / self.backbone.spec.feature_unit, self.size)

    @cached_property
    def decoded(self) -> Tensor:
        return self.backbone.decode(*self.encoding)

    def effect(self, change: Tensor) -> Tensor:
        """N x 3 x H x W: what adding `change` to the features does to the decoded image."""
        features, context = self.encoding
        change = resize(change, size_of(features)) * self.backbone.spec.feature_unit
        return to_rgb(
            resize(self.backbone.decode(features + change, context) - self.decoded, self.size)
        )


class Draft(NamedTuple):
    """The backbone's work on N images or tiles."""

    restored: Tensor
    """N x 3 x H x W in 0..1: the backbone's output."""
    enlarged: Tensor
    """The input, brought to that size."""
    scale: Tensor
    """N: how many times it was enlarged."""
    tap: FeatureTap | None = None

    def padded(self, size: Size) -> "Draft":
        return Draft(pad_to(self.restored, size), pad_to(self.enlarged, size), self.scale, self.tap)


class MatchedReferences(NamedTuple):
    references: ReferenceBatch
    points: Tensor
    """R x 2 x H x W: where each pixel lies in each reference."""
    confidence: Tensor
    """R x 1 x H x W in 0..1."""
    cut: bool = False
    """The references hold little more than what is pointed at."""


class Update(NamedTuple):
    image: Tensor
    """N x 3 x H x W, to add to the image."""
    features: Tensor | None
    """To add to the backbone's features."""
    shares: Tensor
    """R x 1 x H x W: the attention paid to each reference. An image's add up to 1 at most."""
