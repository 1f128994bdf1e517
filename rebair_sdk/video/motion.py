"""How a picture moves from frame to frame, and where a shot ends."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk import ops
from rebair_sdk.ops.reference_batch import CELL
from rebair_sdk.ops.sizes import Size

_SMALLEST_SIDE = 64
"""The optical flow needs room for a pyramid of patches."""
_LEAST_LIKENESS = 0.45
"""Between the textures of two frames of one shot, once they are laid over each other."""
_BLANK = 1e-5
"""The energy of a texture that is too faint to tell two frames apart by."""


class Motion(NamedTuple):
    flow: Tensor
    """1 x 2 x H/4 x W/4, in pixels of the result: frame(p) = last(p + flow(p))."""
    likeness: float
    """1 if the flow explains all of the frame."""

    @property
    def is_cut(self) -> bool:
        return self.likeness < _LEAST_LIKENESS


class MotionEstimator:
    """Is shown each frame in turn. It works on the CPU, at a quarter of the result's `size`."""

    def __init__(self, size: Size) -> None:
        self._size, self._cells = size, (-(-size[0] // CELL), -(-size[1] // CELL))
        self._small = max(self._cells[0], _SMALLEST_SIDE), max(self._cells[1], _SMALLEST_SIDE)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(0)
        self._last: Tensor | None = None

    def __call__(self, frame: Tensor) -> Motion:
        """For 1 x C x h x w in 0..1. The first frame is a cut."""
        last, grey = self._last, ops.resize(ops.to_grey(frame), self._small)
        self._last = grey
        if last is None:
            return Motion(torch.zeros(1, 2, *self._cells), 0)
        found = self._flow.calc(_as_bytes(grey), _as_bytes(last), None)  # type: ignore[call-overload]
        flow = torch.from_numpy(found).permute(2, 0, 1)[None]
        warped = ops.sample(last, ops.pixel_grid(self._small) + flow, "bilinear")
        ours, theirs = _texture(grey), _texture(warped)
        energy = (ours.square().mean() + theirs.square().mean()) / 2
        likeness = ((ours * theirs).mean() + _BLANK) / (energy + _BLANK)
        steps = torch.tensor(self._size[::-1]) / torch.tensor(self._small[::-1])
        return Motion(ops.resize(flow, self._cells) * steps.view(2, 1, 1), float(likeness))


def chained(flow: Tensor, earlier: Tensor) -> Tensor:
    """The flow to the frame that `earlier` leads to, by way of the one that `flow` leads to."""
    points = ops.pixel_grid(ops.size_of(flow)) + flow / CELL
    return flow + ops.sample(earlier, points, "bilinear")


def _as_bytes(grey: Tensor) -> NDArray[np.uint8]:
    return np.ascontiguousarray(ops.to_bytes(grey)[0, 0].numpy())


def _texture(grey: Tensor) -> Tensor:
    """Without the noise, and without the broad shapes that a flow can make agree."""
    soft = ops.blur(grey)
    return soft - ops.blur(soft, ops.WIDE)
