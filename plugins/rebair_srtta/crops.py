"""Cutting and turning N x C x H x W pictures."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rebair_sdk.ops import mirror_to, resize, size_of, with_channels

ZOOM = 2
"""Clean pictures are blurred at this many times the size at which the backbone gets them."""

TILE = 64
_LARGEST_SIDE, _JPEG_BLOCK = 512, 16


class Turn(NamedTuple):
    """One of the eight flips and transposes."""

    axes: tuple[int, ...]
    transposed: bool

    @classmethod
    def draw(cls, random: Generator) -> "Turn":
        return cls(tuple(axis for axis in (2, 3) if random.random() < 0.5), random.random() < 0.5)

    def __call__(self, pictures: Tensor) -> Tensor:
        flipped = pictures.flip(self.axes)
        return flipped.mT if self.transposed else flipped

    def undo(self, pictures: Tensor) -> Tensor:
        return (pictures.mT if self.transposed else pictures).flip(self.axes)


def at_least(pictures: Tensor, side: int) -> Tensor:
    if min(size_of(pictures)) >= side:
        return pictures
    return mirror_to(pictures, (max(pictures.shape[2], side), max(pictures.shape[3], side)))


def middle(pictures: Tensor, side: int) -> Tensor:
    """At most `side` each way."""
    top, left = (max(n - side, 0) // 2 for n in size_of(pictures))
    return pictures[..., top : top + side, left : left + side]


def tiles(image: Tensor, most_each_way: int) -> Tensor:
    """Spread over the image, on JPEG's grid. Any size of image costs the same."""
    image = at_least(image, TILE)
    counts = (min(2 * n // TILE - 1, most_each_way) for n in size_of(image))
    starts = (
        np.linspace(0, n - TILE, count).astype(int) // _JPEG_BLOCK * _JPEG_BLOCK
        for n, count in zip(size_of(image), counts, strict=True)
    )
    return torch.cat([image[..., y : y + TILE, x : x + TILE] for y, x in product(*starts)])


def fitted(photo: Tensor, channels: int) -> Tensor:
    """A clean photo at the size from which pairs are made."""
    height, width = size_of(photo)
    factor = min(_LARGEST_SIDE / max(height, width), 1) / ZOOM
    size = ZOOM * max(int(height * factor), 1), ZOOM * max(int(width * factor), 1)
    return resize(with_channels(photo, channels), size).clamp(0, 1)
