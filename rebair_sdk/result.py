"""What `restore` returns."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.comparison import comparison_picture
from rebair_sdk.files import PathLike
from rebair_sdk.images import Picture, write_picture
from rebair_sdk.pipeline import USAGE_CELL
from rebair_sdk.pixels import reduce

_CLEAR_USE, _LEAST_AREA, _LEAST_CHANGE = 0.5, 0.01, 0.5 / 255


@dataclass(frozen=True)
class ReferenceUse:
    name: str
    map: Tensor = field(repr=False)
    """H/4 x W/4 in 0..1: how far each part of the result heeded this reference."""
    share: float
    """The mean of `map`."""
    matched: bool
    """Whether it visibly changed a noticeable part of the image."""


def summarise_use(names: list[str], usage: Tensor, change: Tensor) -> tuple[ReferenceUse, ...]:
    """`usage` is R x H/4 x W/4, and `change` 1 x C x H x W: the result less the backbone's."""
    if not names:
        return ()
    # Any blank area fits any other, so only places that visibly changed count.
    changed = reduce(change.abs().mean(1, keepdim=True), USAGE_CELL)[0, 0] > _LEAST_CHANGE
    # References that fit equally well split the attention, so each is held against the leader.
    clear = changed & (usage.sum(0) > _CLEAR_USE) & (usage > usage.amax(0) / 2)
    return tuple(
        ReferenceUse(name, use, float(use.mean()), bool(where.float().mean() >= _LEAST_AREA))
        for name, use, where in zip(names, usage, clear, strict=True)
    )


@dataclass(frozen=True)
class Result:
    references: tuple[ReferenceUse, ...]
    """In the order given."""
    adaptation: str | None
    """What test-time adaptation did, in words."""
    backbone_image: Tensor = field(repr=False)
    """1 x C x H x W: the result without references."""
    input_image: Tensor = field(repr=False)
    _picture: Picture = field(repr=False)

    @property
    def image(self) -> Tensor:
        """1 x C x H x W in 0..1, unclamped, without alpha."""
        return self._picture.colour

    @property
    def matched(self) -> bool:
        return any(use.matched for use in self.references)

    def to_array(self) -> NDArray[Any]:
        """H x W x C, with the input's number type and its alpha."""
        return self._picture.to_array()

    def save(self, path: PathLike) -> None:
        """Write the image in the format that the suffix names."""
        write_picture(self._picture, path)

    def save_comparison(self, path: PathLike) -> None:
        """Write input, backbone and result side by side, with a zoomed crop and a usage map."""
        maps = [(use.name, use.map) for use in self.references]
        write_picture(
            comparison_picture(self.input_image, self.backbone_image, self.image, maps), path
        )
