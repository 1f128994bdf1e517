"""Cutting an image into overlapping tiles."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from torch import Tensor

from rebair_sdk.pixels import Size


class Region(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    def of(self, image: Tensor) -> Tensor:
        """A view of this part of a ... x H x W tensor."""
        return image[..., self.top : self.bottom, self.left : self.right]

    def within(self, outer: "Region") -> "Region":
        """The same pixels, counted from the corner of `outer`."""
        y, x = outer.top, outer.left
        return Region(self.top - y, self.left - x, self.bottom - y, self.right - x)

    def rescaled(self, old: Size, new: Size) -> "Region":
        """The nearest region, never empty, after the image is resized from `old` to `new`."""
        top, left, bottom, right = (round(n * new[i % 2] / old[i % 2]) for i, n in enumerate(self))
        top, left = min(top, new[0] - 1), min(left, new[1] - 1)
        return Region(top, left, max(bottom, top + 1), max(right, left + 1))


def tiles(size: Size, side: int, halo: int, multiple: int) -> Iterator[tuple[Region, Region]]:
    """Cover an image with cores of about `side` pixels at most; yield each with its surroundings.

    Every region starts at a multiple of `multiple`, so that strided layers see one grid.
    """
    halo += -halo % multiple

    def spans(length: int) -> list[tuple[int, int]]:
        step = -(-length // -(-length // side))
        step += -step % multiple
        return [(start, min(start + step, length)) for start in range(0, length, step)]

    for (top, bottom), (left, right) in product(spans(size[0]), spans(size[1])):
        start = max(top - halo, 0), max(left - halo, 0)
        end = min(bottom + halo, size[0]), min(right + halo, size[1])
        yield Region(top, left, bottom, right), Region(*start, *end)
