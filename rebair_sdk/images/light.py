"""Between linear light and the values that models know. Images are 1 x C x H x W."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_SLOPE_AT_WHITE = 1.055 / 2.4
_WHITE_OVER_MEDIAN = 8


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


@dataclass(frozen=True)
class Curve:
    """Takes one picture's whole range of light to 0..1, and back, without clipping."""

    white: float
    peak: float
    """In units of `white`."""

    @classmethod
    def fit(cls, light: Tensor) -> Self:
        """Exposed for the midtones, so that a lamp or the sun does not leave them black."""
        lit = light[light > 0]
        if not len(lit):
            return cls(1, 1)
        white = min(float(lit.max()), _WHITE_OVER_MEDIAN * float(lit.median()))
        return cls(white, float(lit.max()) / white)

    def encode(self, light: Tensor) -> Tensor:
        return to_srgb(light / self.white) / self._top

    def decode(self, values: Tensor) -> Tensor:
        """Straight beyond the picture's own range, where an exponential would blow ringing up."""
        inside = values.clamp(-1 / self._top, 1)
        beyond = (values - 1).clamp(min=0) * (self._top * self.peak / _SLOPE_AT_WHITE)
        return (from_srgb(inside * self._top) + beyond) * self.white

    @property
    def _top(self) -> float:
        return 1 + _SLOPE_AT_WHITE * math.log(self.peak)
