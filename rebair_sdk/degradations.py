"""Damage for training and measuring, written as steps: "blur:1.5,bicubic,noise:5,jpeg:80"."""

import io
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.pixels import to_bytes

Bytes = NDArray[np.uint8]
"""H x W, or H x W x 3."""


def _bicubic(pixels: Bytes, scale: float, random: np.random.Generator) -> Bytes:
    size = round(pixels.shape[1] / scale), round(pixels.shape[0] / scale)
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _blur(pixels: Bytes, sigma: float, random: np.random.Generator) -> Bytes:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.uint8)


def _noise(pixels: Bytes, sigma: float, random: np.random.Generator) -> Bytes:
    return (pixels + random.normal(0, sigma, pixels.shape)).round().clip(0, 255).astype(np.uint8)


def _jpeg(pixels: Bytes, quality: float, random: np.random.Generator) -> Bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=round(quality))
    return np.array(Image.open(file))


class _Kind(NamedTuple):
    apply: Callable[[Bytes, float, np.random.Generator], Bytes]
    lowest: float
    highest: float


_KINDS = {
    "blur": _Kind(_blur, 0.1, 20),
    "noise": _Kind(_noise, 0, 255),
    "jpeg": _Kind(_jpeg, 1, 100),
}


class Degradation:
    """`bicubic` reduces by the backbone's scale, and comes first unless it is placed.

    `blur:SIGMA` is in pixels, `noise:SIGMA` in 0..255, `jpeg:QUALITY` in 1..100. A range such as
    `noise:5-50` draws a value for each image.
    """

    def __init__(self, text: str = "bicubic") -> None:
        steps = [step.strip() for step in text.lower().split(",")]
        self._steps = [self._parse(step) for step in steps]
        if None not in self._steps:
            self._steps.insert(0, None)
        if self._steps.count(None) > 1:
            raise RebairError(f"The degradation '{text}' has 'bicubic' more than once.")
        self.text = text

    def check_damages(self, scale: int, backbone: str) -> None:
        if scale == 1 and self._steps == [None]:
            raise RebairError(
                f"{backbone} does not enlarge, so it needs a degradation such as noise:25."
            )

    def __call__(self, target: Tensor, scale: int, random: np.random.Generator) -> Tensor:
        """1 x C x H x W in 0..1, its sides multiples of `scale`, to 1 x C x H/s x W/s in 8 bits."""
        pixels = to_bytes(target)[0].permute(1, 2, 0).squeeze(2).cpu().numpy()
        for step in self._steps:
            if step is None:
                pixels = _bicubic(pixels, scale, random)
            else:
                pixels = step.apply(pixels, random.uniform(step.lowest, step.highest), random)
        return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None].contiguous() / 255

    @staticmethod
    def _parse(step: str) -> _Kind | None:
        if step == "bicubic":
            return None
        name, _, amount = (part.strip() for part in step.partition(":"))
        if name not in _KINDS:
            raise RebairError(
                f"'{step}' is not a degradation: "
                "use bicubic, blur:SIGMA, noise:SIGMA or jpeg:QUALITY."
            )
        kind, (low, _, high) = _KINDS[name], amount.partition("-")
        try:
            if kind.lowest <= float(low) <= float(high or low) <= kind.highest:
                return _Kind(kind.apply, float(low), float(high or low))
        except ValueError:
            pass
        raise RebairError(
            f"The degradation '{step}' needs a value or a range in {kind.lowest}-{kind.highest}."
        )
