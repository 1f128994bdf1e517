"""Phones store a video sideways, with a matrix that tells players how to turn it."""

import struct
from typing import NamedTuple, Self

from av import VideoFrame
from torch import Tensor


class Orientation(NamedTuple):
    matrix: tuple[int, ...] | None
    """FFmpeg's display matrix, which takes a stored pixel's (x, y, 1) from the left."""

    @classmethod
    def of(cls, frame: VideoFrame) -> Self:
        found = frame.side_data.get("DISPLAYMATRIX")
        return cls(struct.unpack("=9i", bytes(found)) if found else None)

    def upright(self, image: Tensor) -> Tensor:
        """N x C x H x W as it is shown, to the nearest quarter turn."""
        swaps, flips = self._steps()
        return (image.mT if swaps else image).flip(flips).contiguous()

    def stored(self, image: Tensor) -> Tensor:
        swaps, flips = self._steps()
        return image.flip(flips).mT if swaps else image.flip(flips)

    def matrix_at(self, scale: float) -> list[int] | None:
        """For the enlarged video. Its shift is in pixels."""
        if self.matrix is None:
            return None
        shift = (max(min(round(n * scale), 2**31 - 1), -(2**31)) for n in self.matrix[6:8])
        return [*self.matrix[:6], *shift, self.matrix[8]]

    def _steps(self) -> tuple[bool, list[int]]:
        """Whether the axes change places, and which dimensions are then reversed."""
        xx, xy, _, yx, yy, *_ = self.matrix or (1, 0, 0, 0, 1)
        swaps = abs(xy) > abs(xx)
        down, across = (xy, yx) if swaps else (yy, xx)
        return swaps, [dimension for dimension, sign in ((2, down), (3, across)) if sign < 0]
