"""Between linear light and the values that models know. Images are 1 x C x H x W."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_SLOPE_AT_WHITE = 1.055 / 2.4
_WHITE_OVER_MEDIAN = 8
_STRAY_SHARE = 0.005

HIGH_RANGE = 4
"""Ringing and unclipped noise do not reach this."""


def to_srgb(light: Tensor) -> Tensor:
    """sRGB's curve, mirrored below 0, and continued above 1 as a logarithm."""
    size = light.abs()
    curved = torch.where(
        size > 1, 1 + _SLOPE_AT_WHITE * size.log(), 1.055 * size ** (1 / 2.4) - 0.055
    )
    return torch.where(size > 0.0031308, curved.copysign(light), 12.92 * light)


def from_srgb(values: Tensor) -> Tensor:
    size = values.abs()
    light = torch.where(
        size > 1, ((size - 1) / _SLOPE_AT_WHITE).exp(), ((size + 0.055) / 1.055) ** 2.4
    )
    return torch.where(size > 0.04045, light.copysign(values), values / 12.92)


def bulk_peak(image: Tensor) -> float:
    """The highest value, but for the few pixels that a lamp or a faulty sensor can account for."""
    brightest = image.amax(1).flatten()
    return float(brightest.kthvalue(math.ceil(len(brightest) * (1 - _STRAY_SHARE))).values)


@dataclass(frozen=True)
class Curve:
    """Takes a picture's values to 0..1, and back, without clipping. Stray ones end up above 1."""

    white: float
    peak: float
    """What becomes 1, in units of `white`."""
    highest: float
    """The picture's highest value, in the same units."""
    linear: bool = True
    """If not, values up to `white` are only scaled."""

    @classmethod
    def fit(cls, light: Tensor) -> Self:
        """Exposed for the midtones, so that a lamp or the sun does not leave them black."""
        lit = light[light > 0]
        if not len(lit):
            return cls(1, 1, 1)
        median = float(lit.median())
        peak = max(bulk_peak(light), median)
        white = min(peak, _WHITE_OVER_MEDIAN * median)
        return cls(white, peak / white, float(lit.max()) / white)

    def encode(self, image: Tensor) -> Tensor:
        image = image / self.white
        curved = to_srgb(image) if self.linear else torch.where(image > 1, to_srgb(image), image)
        return curved / _above_white(self.peak)

    def decode(self, values: Tensor) -> Tensor:
        """Straight beyond the picture's own range, where an exponential would blow ringing up."""
        if not self.linear and self.highest == 1:
            return values * self.white
        values, end = values * _above_white(self.peak), _above_white(self.highest)
        inside = values.clamp(-1, end)
        image = from_srgb(inside)
        image = image if self.linear else torch.where(inside > 1, image, inside)
        return (image + (values - end).clamp(min=0) * (self.highest / _SLOPE_AT_WHITE)) * self.white


def _above_white(light: float) -> float:
    return 1 + _SLOPE_AT_WHITE * math.log(light)
