"""The true resolution of photos that are blurred over many pixels."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import downsample_bicubic, gradients, size_of, to_grey

_SMALLEST_SIDE = 128
"""A photo is not reduced to less."""
_FACTORS = (2, 4, 8, 16)
_DIRECTIONS, _BLOCKS_ACROSS, _STRONGEST = 12, 24, 6
_SHARP_ENOUGH = 0.4
"""Edges this steep, against those at the coarsest size, are within what the add-on can mend."""
_FAINTEST_EDGE = 0.02


@torch.no_grad()
def reductions(images: Tensor) -> list[int]:
    """For each of N x C x H x W: how many times it is reduced before its blur is a few pixels.

    A sharp edge is as steep, for each pixel, at every size. A blurred one steepens as the photo
    shrinks. The steepest edges decide, so a soft background does not count, and the worst
    direction, so shake does.
    """
    most = min(size_of(images)) // _SMALLEST_SIDE
    if most < 2:
        return [1] * len(images)
    grey, slopes = to_grey(images), []
    for _ in _FACTORS:
        slopes.append(_steepest(grey := downsample_bicubic(grey, 2)))
    coarsest = slopes[-1].clamp(min=_FAINTEST_EDGE)
    shares = (torch.stack(slopes) / coarsest).where(slopes[-1] > _FAINTEST_EDGE, 1).amin(2)
    return [min(_first_sharp(own), most) for own in shares.T.tolist()]


def _steepest(grey: Tensor) -> Tensor:
    """N x directions: the mean slope of the steepest few blocks."""
    (x, y), block = gradients(grey), math.ceil(max(size_of(grey)) / _BLOCKS_ACROSS)
    angles = (math.pi * n / _DIRECTIONS for n in range(_DIRECTIONS))
    along = ((x * math.cos(angle)).add_(y, alpha=math.sin(angle)).abs_() for angle in angles)
    blocks = torch.cat([F.max_pool2d(one, block, ceil_mode=True) for one in along], 1).flatten(2)
    return blocks.topk(_STRONGEST).values.mean(2)


def _first_sharp(shares: list[float]) -> int:
    if shares[0] >= _SHARP_ENOUGH:
        return 1
    level = next(n for n, share in enumerate(shares) if share >= _SHARP_ENOUGH)
    below, above = shares[level - 1 : level + 1]
    return round(_FACTORS[level - 1] * (1 + (_SHARP_ENOUGH - below) / (above - below)))
