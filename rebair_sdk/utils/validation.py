"""Checks on the tensors that users pass in."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.errors import RebairError

LARGEST_SCALE = 32

_BRIGHTEST_MEAN = 4
_DARKEST_MEAN, _BLOCK = -0.25, 8
"""Unclipped noise goes below 0 too, but its mean over a block of this side does not."""


def check_images(images: Any, name: str, batch: int | None = None) -> None:
    """Require finite floats, N x C x H x W with C of 1 or 3; with `batch`, N is that or 1."""
    check_shape(images, name)
    check_values(images, name)
    if batch is not None:
        check_batch(len(images), name, batch)


def check_shape(images: Any, name: str) -> None:
    if not isinstance(images, Tensor):
        raise RebairError(
            f"{name} is a {type(images).__name__}, not a tensor: use restore() for that."
        )
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.numel():
        shape = tuple(images.shape)
        raise RebairError(f"{name} has the shape {shape}, not N x C x H x W with 1 or 3 channels.")
    if not images.is_floating_point():
        raise RebairError(f"{name} holds {images.dtype}, not floats in 0..1.")


def check_values(images: Tensor, name: str) -> None:
    images, block = images.detach(), [min(n, _BLOCK) for n in images.shape[2:]]
    darkest = F.avg_pool2d(images, block).min().float()
    mean, darkest = torch.stack([images.mean(dtype=torch.float32), darkest]).tolist()
    check_mean(mean, name)
    _check_not_negative(float(darkest), name)


def check_mean(mean: float, name: str) -> None:
    """Values may stray from 0..1, but an image in 0..255 or -1..1 would be restored wrongly."""
    if not math.isfinite(mean):
        raise RebairError(f"{name} has values that are not finite.")
    if mean > _BRIGHTEST_MEAN:
        raise RebairError(
            f"{name} has a mean of {mean:.0f}, but floats are 0..1: divide it by 255."
        )
    _check_not_negative(mean, name)


def _check_not_negative(mean: float, name: str) -> None:
    if mean < _DARKEST_MEAN:
        raise RebairError(
            f"{name} has areas as low as {mean:.1f}, but floats are 0..1: if it is in -1..1, "
            "add 1 and halve it."
        )


def check_finite(images: Tensor, name: str) -> None:
    if not is_finite(images):
        raise RebairError(f"{name} has values that are not finite.")


def is_finite(images: Tensor) -> bool:
    """By their sum, which needs no memory."""
    return math.isfinite(images.detach().sum(dtype=torch.float32))


def checked_scale(scale: float, smallest: float = 1) -> float:
    if not isinstance(scale, Real) or not smallest <= scale <= LARGEST_SCALE:
        raise RebairError(f"The scale must be from {smallest} to {LARGEST_SCALE}, not {scale!r}.")
    return scale


def check_strength(strength: float) -> None:
    if not isinstance(strength, Real) or not 0 <= float(strength) <= 2:
        raise RebairError(f"The strength must be from 0 to 2, not {strength!r}.")


def check_batch(count: int, name: str, batch: int) -> None:
    if count not in (1, batch):
        raise RebairError(f"{name} is a batch of {count}, but the image is a batch of {batch}.")
