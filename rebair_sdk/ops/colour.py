"""Channels and number types of N x C x H x W images in 0..1."""

import torch
from torch import Tensor

_LUMA = (0.299, 0.587, 0.114)


def to_grey(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    red, green, blue = image.split(1, dim=1)
    return red.lerp(green, _LUMA[1] / (_LUMA[0] + _LUMA[1])).lerp(blue, _LUMA[2])


def to_rgb(image: Tensor) -> Tensor:
    return image.expand(-1, 3, -1, -1)


def with_channels(image: Tensor, channels: int) -> Tensor:
    return to_grey(image) if channels == 1 else to_rgb(image)


def to_bytes(image: Tensor) -> Tensor:
    """0..1 as uint8, clamped."""
    return (image.clamp(0, 1) * 255).round().to(torch.uint8)
