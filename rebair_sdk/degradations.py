"""Damage for training and measuring, written as steps: "blur:1.5,bicubic,noise:5,jpeg:80"."""

import io
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rebair_sdk.corruptions import CORRUPTIONS, SUITES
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


class _Step(NamedTuple):
    apply: Callable[[Bytes, float, np.random.Generator], Bytes]
    amounts: tuple[float, float] | None = None
    """The lowest and the highest. A step that has none reduces, and is given the scale."""


_KINDS = {
    "blur": _Step(_blur, (0.1, 20)),
    "noise": _Step(_noise, (0, 255)),
    "jpeg": _Step(_jpeg, (1, 100)),
}
_REAL_WORLD = "noise:20,bicubic,jpeg:30"


def _key(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


_CORRUPTION_NAMES = {_key(name): name for name in CORRUPTIONS}
_SUITES = {_key(name): suite for name, suite in SUITES.items()}


class Degradation:
    """`bicubic` reduces by the scale, and comes first unless it is placed.

    `blur:SIGMA` is in pixels, `noise:SIGMA` in 0..255, `jpeg:QUALITY` in 1..100. A range such as
    `noise:5-50` draws a value for each image. docs/degradations.md lists the named ones.
    """

    def __init__(self, text: str = "bicubic") -> None:
        self.text, key = text, _key(text)
        self.corruption = _CORRUPTION_NAMES.get(key, "")
        """Its name in DIV2K-C or DIV2K-MC, if it is one of theirs."""
        self._suite = [Degradation(name) for name in _SUITES.get(key, ())]
        steps = "bicubic" if self._suite else _REAL_WORLD if key == "realworld" else text
        self._steps = [_parse(step.strip()) for step in steps.lower().split(",")]
        reductions = sum(step.amounts is None for step in self._steps)
        if reductions > 1:
            raise RebairError(f"The degradation '{text}' reduces the image more than once.")
        self.names_reduction = bool(reductions)
        if not reductions:
            self._steps.insert(0, _Step(_bicubic))

    @property
    def domains(self) -> list["Degradation"]:
        """The members of a suite such as `div2k-c`, or else itself."""
        return self._suite or [self]

    @property
    def only_reduces(self) -> bool:
        return self._steps == [_Step(_bicubic)] and not self._suite

    def check_damages(self, scale: float, backbone: str) -> None:
        if scale == 1 and self.only_reduces:
            raise RebairError(
                f"{backbone} does not enlarge, so it needs a degradation such as noise:25."
            )

    def __call__(self, target: Tensor, scale: float, random: np.random.Generator) -> Tensor:
        """1 x C x H x W in 0..1, its sides multiples of `scale`, to 1 x C x H/s x W/s in 8 bits."""
        if self._suite:
            return self._suite[random.integers(len(self._suite))](target, scale, random)
        pixels = to_bytes(target)[0].permute(1, 2, 0).squeeze(2).cpu().numpy()
        for apply, amounts in self._steps:
            pixels = apply(pixels, random.uniform(*amounts) if amounts else scale, random)
        return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None].contiguous() / 255

    def random_for(self, name: str, seed: int = 0) -> np.random.Generator:
        """Seeded by an image's name, so that its damage does not depend on the other images."""
        return np.random.default_rng([zlib.crc32(ascii(name + self.corruption).encode()), seed])


def _parse(step: str) -> _Step:
    if step == "bicubic":
        return _Step(_bicubic)
    if _key(step) in _CORRUPTION_NAMES:
        return _Step(CORRUPTIONS[_CORRUPTION_NAMES[_key(step)]].apply)
    name, _, amount = (part.strip() for part in step.partition(":"))
    if name not in _KINDS:
        raise RebairError(
            f"'{step}' is not a degradation: use bicubic, blur:SIGMA, noise:SIGMA and "
            f"jpeg:QUALITY, or one of real-world, {', '.join([*SUITES, *CORRUPTIONS])}."
        )
    (apply, limits), (low, _, high) = _KINDS[name], amount.partition("-")
    assert limits
    with suppress(ValueError):
        if limits[0] <= float(low) <= float(high or low) <= limits[1]:
            return _Step(apply, (float(low), float(high or low)))
    raise RebairError(
        f"The degradation '{step}' needs a value or a range in {limits[0]}-{limits[1]}."
    )
