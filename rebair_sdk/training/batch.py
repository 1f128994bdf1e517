"""A batch of crops, wherever its matches come from."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from rebair_sdk.matching.geometry import Homography
from rebair_sdk.pixels import Size, resize, size_of, to_rgb
from rebair_sdk.precision import Precision
from rebair_sdk.refiner.addon import Addon, FindMatches, Refined
from rebair_sdk.refiner.draft import Draft, FeatureTap
from rebair_sdk.training.jobs import Job


@dataclass
class Batch:
    job: Job
    image: Tensor
    target: Tensor
    restored: Tensor | None
    """The backbone's output in RGB, if it is known."""
    matching: Callable[[Draft], FindMatches]
    owners: Tensor
    """R: the crop that each reference belongs to."""
    unrelated: Tensor
    """R: which of them show another scene."""

    def through(
        self, addon: Addon, precision: Precision, stages: Collection[int] | None = None
    ) -> tuple[Draft, Refined]:
        backbone, restored, size, tap = self.job.backbone, self.restored, size_of(self.target), None
        if addon.feature_channels:
            tap = FeatureTap(backbone, backbone.encode(self.image, size), size)
            # The output for the whole photo is better than that for a crop, and is what users get.
            restored = tap.decoded if restored is None else restored
        restored = to_rgb(
            backbone.at_size(self.image, size) if restored is None else resize(restored, size)
        )
        scale = restored.new_full((len(restored),), self.job.scale)
        draft = Draft(restored, to_rgb(resize(self.image, size)), scale, tap)
        return draft, addon(draft, self.matching(draft), precision, stages)


class Feed(Protocol):
    """A step's crops depend only on the seed, the step and their number, however it is divided."""

    validation: Sequence[Callable[[], Batch]]

    def batches(self, step: int, parts: Sequence[slice]) -> Iterator[Batch]:
        """A batch for each of these parts of the step's crops."""


class Mirror(NamedTuple):
    """One of the eight flips and transposes."""

    axes: list[int]
    transposed: bool

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Mirror":
        return cls([axis for axis in (2, 3) if random.random() < 0.5], random.random() < 0.5)

    def __call__(self, planes: Tensor) -> Tensor:
        flipped = planes.flip(self.axes)
        return (flipped.mT if self.transposed else flipped).contiguous()

    def homography(self, size: Size) -> Homography:
        """Where it puts the pixels of a picture of `size`."""
        matrix = np.eye(3)
        for axis in self.axes:
            matrix[3 - axis, [3 - axis, 2]] = -1, size[axis - 2] - 1
        return matrix[[1, 0, 2]] if self.transposed else matrix
