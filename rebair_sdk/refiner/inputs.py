"""What a stage is given, and what it returns."""

from typing import NamedTuple, Protocol

from torch import Tensor

from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.sizes import Size

DETAIL_GAIN = 8.0
"""Brings differences between images, which are small, to about the size of other inputs."""


class FeaturePaths(Protocol):
    """The way into the backbone's features F, and out through its decoder."""

    @property
    def features(self) -> Tensor:
        """N x C x H x W, in units near 0..1."""

    def effect(self, change: Tensor) -> Tensor:
        """N x 3 x H x W: what adding `change` to the features does to the decoded image."""


class RefinerInput(NamedTuple):
    """The backbone's work on N images or tiles."""

    restored: Tensor
    """N x 3 x H x W in 0..1: the backbone's output."""
    enlarged: Tensor
    """The input, brought to that size."""
    scale: Tensor
    """N: how many times it was enlarged."""
    feature_paths: FeaturePaths | None = None

    def padded(self, size: Size) -> "RefinerInput":
        return RefinerInput(
            pad_to(self.restored, size), pad_to(self.enlarged, size), self.scale, self.feature_paths
        )


class MatchedReferences(NamedTuple):
    references: ReferenceBatch
    points: Tensor
    """R x 2 x H x W: where each pixel lies in each reference."""
    confidence: Tensor
    """R x 1 x H x W in 0..1."""
    cut: bool = False
    """The references hold little more than what is pointed at."""


class StageOutput(NamedTuple):
    image: Tensor
    """N x 3 x H x W, to add to the image."""
    features: Tensor | None
    """To add to the backbone's features."""
    shares: Tensor
    """R x 1 x H x W: the attention paid to each reference. An image's add up to 1 at most."""
