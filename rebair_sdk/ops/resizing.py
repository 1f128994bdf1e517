"""Resizing N x C x H x W float images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.sizes import Size, round_up, size_of


def resize(image: Tensor, size: Size) -> Tensor:
    """Pillow's bicubic filter, without its rounding or clamping."""
    if size_of(image) == size:
        return image
    return F.interpolate(image, size, mode="bicubic", antialias=True)


def cubic(distance: Tensor) -> Tensor:
    """The kernel of `resize`."""
    x = distance.abs().clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def cell_size(scale: float) -> int:
    """How many output pixels one input pixel vouches for. References supply what is finer.

    At scale 1 it is damage, not size, that has taken the finest detail.
    """
    return min(max(round(scale), 2), 8)


def downsample_bicubic(image: Tensor, factor: int) -> Tensor:
    """One pixel for each `factor` x `factor` cell, counted from the top left corner."""
    height, width = round_up(size_of(image), factor)
    return resize(pad_to(image, (height, width)), (height // factor, width // factor))


def upsample_to(cells: Tensor, factor: int, size: Size, mode: str = "bilinear") -> Tensor:
    """The way back from `downsample_bicubic`, for an image that had `size`."""
    if factor == 1:
        return cells
    return F.interpolate(cells, scale_factor=factor, mode=mode)[..., : size[0], : size[1]]
