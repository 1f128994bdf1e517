"""Cutting an image into overlapping tiles."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.ops.resizing import cubic, resize
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.utils.devices import computing_in

T = TypeVar("T")

ON_TILE: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("on_tile", default=None)
"""For progress bars: is told the kind of work, and how many of how many tiles are done."""

_SMALLEST_SIDE = 32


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

    def grown(self, margin: int) -> "Region":
        return Region(
            self.top - margin, self.left - margin, self.bottom + margin, self.right + margin
        )

    def lattice(self, count: int) -> NDArray[np.float64]:
        """The (x, y) of `count` x `count` evenly spaced points, corners included."""
        x, y = (np.linspace(a, b - 1, count) for a, b in (self[1::2], self[::2]))
        return np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)

    def holds(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of K x 2 points (x, y) are inside."""
        return np.asarray(((points >= self[1::-1]) & (points < self[:1:-1])).all(1))

    def about(self, points: NDArray[np.float64]) -> "Region | None":
        """Its part within the box of K x 2 points (x, y), if any."""
        if not len(points):
            return None
        left, top = np.maximum(points.min(0), self[1::-1]).astype(int).tolist()
        right, bottom = np.minimum(points.max(0) + 1, self[:1:-1]).astype(int).tolist()
        return Region(top, left, bottom, right) if top < bottom and left < right else None


class Tile(NamedTuple):
    core: Region
    region: Region
    """The core and its surroundings."""


def tiles(size: Size, side: int, halo: int, multiple: int, work: str = "") -> Iterator[Tile]:
    """Cover an image with cores of about `side` pixels at most, and report on the `work`.

    Every region starts at a multiple of `multiple`, so that strided layers see one grid.
    """
    halo += -halo % multiple

    def spans(length: int) -> list[tuple[int, int]]:
        step = -(-length // -(-length // side))
        step += -step % multiple
        return [(start, min(start + step, length)) for start in range(0, length, step)]

    cores = list(product(spans(size[0]), spans(size[1])))
    for done, ((top, bottom), (left, right)) in enumerate(cores):
        if work:
            report_progress(work, done, len(cores))
        start = max(top - halo, 0), max(left - halo, 0)
        end = min(bottom + halo, size[0]), min(right + halo, size[1])
        yield Tile(Region(top, left, bottom, right), Region(*start, *end))


def equal_tiles(size: Size, side: int, halo: int, multiple: int) -> list[Tile]:
    """`tiles`, with the regions grown inwards to one size, so that they stack."""
    found = list(tiles(size, side, halo, multiple))
    largest = (max(tile.region.size[axis] for tile in found) for axis in (0, 1))
    height, width = (n + (whole - n) % multiple for n, whole in zip(largest, size, strict=True))

    def grown(region: Region) -> Region:
        top, left = min(region.top, size[0] - height), min(region.left, size[1] - width)
        return Region(top, left, top + height, left + width)

    return [Tile(core, grown(region)) for core, region in found]


def report_progress(work: str, done: int, total: int) -> None:
    if report := ON_TILE.get():
        report(work, done, total)


def add_blended(total: Tensor, part: Tensor, tile: Tile, feather: int) -> None:
    """Add a tile's `part`, faded over `feather` pixels each side of a join. Fades sum to 1."""
    core, region = tile
    if core == region:
        region.of(total).add_(part)
        return

    def fade(axis: int) -> Tensor:
        at = torch.arange(region[axis], region[axis + 2], device=part.device) + 0.5
        rise, fall = (((at - edge) / (2 * feather) + 0.5).clamp(0, 1) for edge in core[axis::2])
        rise = rise if region[axis] < core[axis] else torch.ones_like(at)
        return rise - fall if core[axis + 2] < region[axis + 2] else rise

    region.of(total).addcmul_(part, fade(0)[:, None] * fade(1))


def resized_part(image: Tensor, size: Size, region: Region) -> Tensor:
    """`region` of `resize(image, size)`, without making the rest."""
    if region.size == size or size_of(image) == size:
        return region.of(resize(image, size))
    for axis in (0, 1):
        length = image.shape[axis + 2]
        step = length / size[axis]
        centres = (torch.arange(*region[axis::2], dtype=torch.float64) + 0.5) * step - 0.5
        width = max(step, 1)
        taps = torch.arange(
            max(int(centres[0] - 2 * width), 0), min(int(centres[-1] + 2 * width) + 1, length)
        )
        weights = cubic((taps[:, None] - centres) / width)
        weights = (weights / weights.sum(0)).to(image)
        with computing_in("fp32", image.device):
            part = image.narrow(axis + 2, int(taps[0]), len(taps))
            image = part @ weights if axis else weights.T @ part
    return image


def in_tiles_that_fit(work: Callable[[int], T], side: int) -> T:
    """Call `work` with a tile side, and again with half of it whenever a GPU's memory runs out."""
    while True:
        try:
            return work(side)
        except torch.OutOfMemoryError as error:
            if side <= _SMALLEST_SIDE:
                raise RebairError(
                    "The GPU is out of memory even with tiny tiles: free some, or use the CPU."
                ) from error
        # Outside the handler, whose traceback holds the failed try's tensors.
        torch.cuda.empty_cache()
        side = -(-side // 2)
