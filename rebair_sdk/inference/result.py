"""What `restore` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.inference.comparison import comparison_picture
from rebair_sdk.inference.coverage import USAGE_CELL
from rebair_sdk.inference.pipeline import PipelineOutput
from rebair_sdk.io import Picture, write_picture
from rebair_sdk.io.normalization import Normalized
from rebair_sdk.ops.resizing import downsample_bicubic, resize
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.utils.files import PathLike

_CLEAR_USE, _LEAST_CHANGE = 0.5, 0.5 / 255
_LEAST_AREA, _LEAST_AREA_IF_LOCATED = 0.05, 0.001
"""A plain edge fits an edge of any other photo, so one without common keypoints needs more."""


@dataclass(frozen=True)
class ReferenceUse:
    name: str
    share: float
    """The mean of `map`."""
    matched: bool
    """Whether it visibly changed a noticeable part of the image."""
    _bytes: Tensor = field(repr=False)

    @property
    def map(self) -> Tensor:
        """H/4 x W/4 in 0..1: how far each part of the result heeded this reference."""
        return self._bytes / 255


def _summarise_use(names: Sequence[str], outcome: PipelineOutput) -> Iterator[ReferenceUse]:
    if not names:
        return
    restored, image, usage, located, _ = outcome
    strips = zip(*(picture.split(64 * USAGE_CELL, 2) for picture in (image, restored)), strict=True)
    change = torch.cat(
        [downsample_bicubic((a - b).abs().mean(1, True), USAGE_CELL) for a, b in strips], 2
    )
    # Any blank area fits any other, so only places that visibly changed count.
    heeded = sum((use / 255 for use in usage), torch.zeros(()))
    counts = (change[0, 0].cpu() > _LEAST_CHANGE) & (heeded > _CLEAR_USE)
    # References that fit equally well split the attention, so each is held against the leader.
    half_of_leader = usage.amax(0) // 2
    for index, (name, use) in enumerate(zip(names, usage, strict=True)):
        least = _LEAST_AREA_IF_LOCATED if index in located else _LEAST_AREA
        area = float((counts & (use > half_of_leader)).float().mean())
        yield ReferenceUse(name, float((use / 255).mean()), area >= least, use)


@dataclass(frozen=True)
class Result:
    """Its images are 1 x C x H x W without alpha, unclamped, in the input's units."""

    references: tuple[ReferenceUse, ...]
    """In the order given."""
    adaptation: str | None
    """What test-time adaptation did, in words."""
    input_image: Tensor = field(repr=False)
    _picture: Picture = field(repr=False)
    _plain: Normalized = field(repr=False)
    _restored: Tensor = field(repr=False)

    @classmethod
    def of(
        cls,
        source: Picture,
        normalized: Normalized,
        outcome: PipelineOutput,
        names: Sequence[str],
        note: str | None,
    ) -> Self:
        size = size_of(outcome.image)
        alpha = None if source.alpha is None else resize(source.alpha, size).clamp_(0, 1)
        # A reference that came from a file is named by its path.
        originals = *source.originals, *(Path(name).absolute() for name in names)
        colour = normalized.undo(outcome.image.cpu())
        picture = replace(source, colour=colour, alpha=alpha, originals=originals)
        uses = tuple(_summarise_use(names, outcome))
        return cls(uses, note, source.colour, picture, normalized, outcome.restored.cpu())

    @property
    def image(self) -> Tensor:
        return self._picture.colour

    @cached_property
    def backbone_image(self) -> Tensor:
        """The result without references."""
        return self._plain.undo(self._restored)

    @property
    def matched(self) -> bool:
        return any(use.matched for use in self.references)

    def to_array(self) -> NDArray[Any]:
        """H x W x C, with the input's number type and its alpha."""
        return self._picture.to_array()

    def save(
        self,
        path: PathLike,
        *,
        stamp: str | None = None,
        keep_private: bool = False,
        overwrite: bool = True,
    ) -> None:
        """Write the image in the format that the suffix names, but never over its own sources.

        Args:
            stamp: Joins its Software tag.
            keep_private: Keep the input's GPS position and serial numbers.
            overwrite: Whether any other file of that name is replaced.
        """
        write_picture(self._picture, path, stamp, keep_private=keep_private, overwrite=overwrite)

    def save_comparison(
        self, path: PathLike, *, stamp: str | None = None, overwrite: bool = True
    ) -> None:
        """Write input, backbone and result side by side, with a zoomed crop and a usage map."""
        images = self.input_image, self.backbone_image, self.image
        pictures = [replace(self._picture, colour=image) for image in images]
        maps = [(use.name, use._bytes) for use in self.references]
        write_picture(comparison_picture(pictures, maps), path, stamp, overwrite=overwrite)
