"""Checking a result against its input, whatever the add-on and the damage."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import WIDE, blur, pad_to, resize, scaled, size_of, to_grey, upsample_to
from rebair_sdk.ops.filters import convolve_each

_MOST_PIXELS = 3_000_000
"""A larger input is checked at this size."""
_LONGEST_REACH, _FEWEST_BLOCKS_ACROSS, _MOST_BLOCKS_ACROSS = 16, 5, 16
"""The blur is estimated on blocks of the kernel's size. Too few would explain away anything."""
_ROUNDING = 1e-6
"""In squared units of 0..1: about what 8 bits leave."""
_TOLERANCE, _LEAST_ERROR = 2.5, 1.5e-5
"""The fall-back starts at this many times the expected error, and is whole at twice that."""
_CELL = 4
"""In pixels of the result. Judged more finely, a camera's own sharpening would seem false."""
_EVEN_SHARE, _GROWTH = 0.3, 0.4
"""Part of the error is the same everywhere. The rest grows with the texture, as JPEG's does."""
_UNEXPLAINED = {"texture": 0.1, "hidden": 0.05}
"""A real camera is no single blur. It may leave these shares of the input's texture, and of what
the blur hides."""


@torch.no_grad()
def consistency(images: Tensor, restored: Tensor, result: Tensor) -> Tensor:
    """N x 1 x cells in 0..1: 0 where `result`, degraded as `images` were, is unlike them.

    `images` are N x C x h x w. `restored`, the backbone's output, and `result` share any size.
    """
    size = min(size_of(images), size_of(result))
    size = scaled(size, min(math.sqrt(_MOST_PIXELS / math.prod(size)), 1))
    cell = max(round(_CELL * size[0] / result.shape[2]), 1)
    image, restored, result = (to_grey(resize(x, size)) for x in (images, restored, result))
    predicted = convolve_each(result, _blur_between(result, image))
    planes = torch.cat([image - predicted, image - restored, image], 1)
    # Brightness is the backbone's business.
    broad = blur(blur(F.avg_pool2d(planes, cell, ceil_mode=True), WIDE), WIDE)
    missed, taken, own = (planes - upsample_to(broad, cell, size)).split(1, 1)
    squares = torch.cat([missed, taken, own, result - predicted], 1).square_()
    planes = torch.cat([squares, 2 * missed * (missed - own)], 1)
    planes = blur(F.avg_pool2d(planes, cell, ceil_mode=True), WIDE)
    error, removed, texture, hidden, invented = planes.split(1, 1)
    allowance = _UNEXPLAINED["texture"] * texture + _UNEXPLAINED["hidden"] * hidden + _LEAST_ERROR
    texture = (texture + _ROUNDING) ** _GROWTH
    spread = _EVEN_SHARE + (1 - _EVEN_SHARE) * texture / texture.mean((2, 3), True)
    # By its root, which the places that are sought hardly raise.
    typical = (error / spread).sqrt().mean((2, 3), True).square()
    expected = typical * spread + removed + allowance
    # Only what the result has and the input lacks counts. An add-on may remove specks.
    excess = (error.minimum(invented) / (_TOLERANCE * expected) - 1).clamp_(0, 1)
    return 1 - blur(F.max_pool2d(excess, 3, 1, 1))


def _blur_between(sharp: Tensor, soft: Tensor) -> Tensor:
    """N x 1 x K x K: the kernel that turns one into the other best, by Welch's method."""
    side = 2 * min(max(min(size_of(sharp)) // (2 * _FEWEST_BLOCKS_ACROSS), 2), _LONGEST_REACH) + 1
    height, width = (max(n, side) for n in size_of(sharp))
    blocks = pad_to(torch.cat([sharp, soft], 1), (height, width))
    for axis, length in ((2, height), (3, width)):
        blocks = blocks.unfold(axis, side, max(side // 2, length // _MOST_BLOCKS_ACROSS))
    window = torch.hann_window(side, periodic=False, device=sharp.device)
    blocks = (blocks - blocks.mean((4, 5), True)) * window.outer(window)
    ours, theirs = torch.fft.rfft2(blocks).split(1, 1)
    # Frequencies that neither has pass unchanged.
    floor = _ROUNDING * side**2 / 1000
    shared, own = ((other * ours.conj()).mean((2, 3)) + floor for other in (theirs, ours))
    return torch.fft.fftshift(torch.fft.irfft2(shared / own, (side, side)), (2, 3))
