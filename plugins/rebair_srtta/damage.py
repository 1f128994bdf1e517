"""What is wrong with an image, and doing the like to other pictures."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from rebair_sdk import RebairError
from rebair_sdk.ops import BatchRandom, degradations
from rebair_sdk.ops.degradations import BLUR_SHAPES, Floats, blur_kernel, jpeg_table_scale
from rebair_sdk.plugin import Degradation

KINDS = ("blur", "noise", "jpeg", "impulse", "camera")
_SPREAD, _BLUR_SPREAD = 0.2, 0.33
"""Of a strength's logarithm, so that an estimate need not be exact. Blur is hardest to judge."""
_SOFTEST = 1.5
"""The blur, in pixels of the result, that a good photo may have by nature."""
_LEAST_SURE_BLUR = 0.5
"""In pixels of the input."""
_SOFTNESS_SHARE = 0.8
"""Less than the estimate, so that the sharpest things in the photo are not taken for noise."""


class Strengths(NamedTuple):
    blur: float
    """A Gaussian's deviation, in pixels of the input."""
    grey_noise: float
    colour_noise: float
    """Deviations along `COLOUR_AXES`, in 0..1."""
    jpeg: float
    """The factor on the standard tables."""
    impulse: float
    """The share of values that were replaced."""
    grey_grain: float = 0.4
    colour_grain: float = 0.4
    """The deviations, in pixels, of the Gaussians that smear a camera's noise."""


FAINTEST = Strengths(0.3, 2 / 255, 0, 0.1, 0.005)


@dataclass(frozen=True)
class Damage:
    kinds: frozenset[str]
    strengths: Strengths
    shapes: tuple[float, ...] = (1, 0, 0)
    """The odds of each of `BLUR_SHAPES`. Undoing the wrong one costs decibels."""
    is_named: bool = False
    """Whether the user's word stands for it."""
    is_soft: bool = False
    """Whether it has blur that is to stay, and so is not among the `kinds`."""

    def __str__(self) -> str:
        """As `damage=` takes it."""
        blur, grey, colour, factor, share, *_ = self.strengths
        amounts = {
            "blur": f"{blur:.2f}",
            "noise": f"{255 * math.sqrt((grey**2 + 2 * colour**2) / 3):.0f}",
            "jpeg": f"{50 / factor if factor > 1 else 100 - 50 * factor:.0f}",
            "impulse": f"{share:.3f}",
            "camera": f"{255 * grey / math.sqrt(3):.1f}",
        }
        return ",".join(f"{kind}:{amounts[kind]}" for kind in KINDS if kind in self.kinds)

    def as_named(self, named: dict[str, float | None], is_grey: bool) -> "Damage":
        """With the user's kinds, and their amounts where they gave any."""
        strengths = self.strengths
        if amount := named.get("blur"):
            strengths = strengths._replace(blur=amount)
        if (amount := named.get("noise")) is not None:
            grey, colour = (math.sqrt(3) * amount, 0) if is_grey else (amount, amount)
            strengths = strengths._replace(grey_noise=grey / 255, colour_noise=colour / 255)
        if (amount := named.get("camera")) is not None:
            grey = math.sqrt(3) * amount / 255
            colour = grey * min(strengths.colour_noise / strengths.grey_noise, 1) * (not is_grey)
            strengths = strengths._replace(grey_noise=grey, colour_noise=colour)
        if amount := named.get("jpeg"):
            strengths = strengths._replace(jpeg=float(jpeg_table_scale(amount)))
        if amount := named.get("impulse"):
            strengths = strengths._replace(impulse=amount)
        return replace(self, kinds=frozenset(named), strengths=strengths, is_named=True)

    def sparing_softness(self, scale: float, is_shared: bool) -> "Damage":
        """Without the blur that may be the photo's nature, since sharpening that does harm.

        A photo that keeps its size, or still has its camera's noise, may have any amount of it.
        Where the user says that photos share their damage, slight blur is part of that.
        """
        is_slight = not is_shared and self.strengths.blur < max(_SOFTEST / scale, _LEAST_SURE_BLUR)
        if "blur" in self.kinds and (is_slight or scale <= 1 or "camera" in self.kinds):
            return replace(self, kinds=self.kinds - {"blur"}, is_soft=True)
        return self

    def softened(self, pictures: Tensor, zoom: float) -> Tensor:
        """As soft as the photo, for N x C x H x W with `zoom` pixels to each of the input's."""
        if not self.is_soft:
            return pictures
        sigma = zoom * min(_SOFTNESS_SHARE * self.strengths.blur, _SOFTEST)
        return degradations.convolve(pictures, [blur_kernel("gaussian", np.full(2, sigma), 0)])

    def blurred(self, pictures: Tensor, zoom: float, random: Generator) -> Tensor:
        """For the same."""
        if "blur" not in self.kinds:
            return pictures
        sigma, odds = self.strengths.blur * zoom, np.array(self.shapes) / sum(self.shapes)
        kernels = [
            blur_kernel(
                shape, sigma * random.lognormal(0, _BLUR_SPREAD, 2), random.uniform(0, math.pi)
            )
            for shape in random.choice(BLUR_SHAPES, len(pictures), p=odds)
        ]
        return degradations.convolve(pictures, kernels)

    def noise_like(self, pictures: Tensor, random: Generator, factors: ArrayLike = 1) -> Tensor:
        """Of its strength times `factors`. Where the `camera` degradation draws a grain, this has
        the one that was found."""
        strengths, zeros = self.strengths, torch.zeros_like(pictures)
        each = BatchRandom([random] * len(pictures), pictures.device)
        grey, colour = np.outer(strengths[1:3], np.broadcast_to(factors, len(pictures)))
        if "camera" not in self.kinds:
            return degradations.gaussian_noise(zeros, grey, colour, each)

        def smeared(grey: Floats, colour: Floats, grain: float) -> Tensor:
            widths = grain * random.lognormal(0, _SPREAD / 2, len(pictures))
            kernels = (blur_kernel("gaussian", np.full(2, width), 0) for width in widths)
            white = degradations.gaussian_noise(zeros, grey, colour, each)
            return degradations.convolve(white, [k / np.linalg.norm(k) for k in kernels])

        luma = smeared(grey, 0 * colour, strengths.grey_grain)
        return luma + smeared(0 * grey, colour, strengths.colour_grain)

    def degraded(self, pictures: Tensor, random: Generator) -> Tensor:
        """All that follows the blur, on N x C x H x W at the input's scale."""
        strengths, each = self.strengths, BatchRandom([random] * len(pictures), pictures.device)
        noise, jpeg, impulse = random.lognormal(0, _SPREAD, (3, len(pictures)))
        if {"noise", "camera"} & self.kinds:
            pictures = pictures + self.noise_like(pictures, random, noise)
        if "impulse" in self.kinds:
            pictures = degradations.impulse_noise(pictures, impulse * strengths.impulse, each)
        if "jpeg" in self.kinds:
            pictures = degradations.jpeg(pictures.clamp(0, 1), jpeg * strengths.jpeg)
        return degradations.quantize(pictures)


def second_order(crops: Tensor, kinds: Collection[str], random: Generator) -> Tensor:
    """The paper's further damage: fixed ranges, and Gaussian noise for every kind of noise."""
    count = len(crops)
    if "blur" in kinds:
        sigmas = random.uniform(0.2, 3, (count, 2))
        sigmas = np.where(random.random((count, 1)) < 0.5, sigmas[:, :1], sigmas)
        angles, radii = random.uniform(-math.pi, math.pi, count), random.integers(3, 11, count)
        draws = zip(sigmas, angles, radii, strict=True)
        crops = degradations.convolve(crops, [blur_kernel("gaussian", *draw) for draw in draws])
    if {"noise", "impulse", "camera"}.intersection(kinds):
        sigma, is_grey = random.uniform(1, 30, count) / 255, random.random(count) < 0.4
        grey, colour = np.where(is_grey, math.sqrt(3) * sigma, sigma), sigma * ~is_grey
        each = BatchRandom([random] * count, crops.device)
        crops = degradations.gaussian_noise(crops, grey, colour, each)
    if "jpeg" in kinds:
        crops = degradations.jpeg(crops, jpeg_table_scale(random.uniform(30, 95, count)))
    return degradations.quantize(crops)


def parse_damage(text: str) -> dict[str, float | None]:
    """From such as "blur,noise:20". "clean" has no kinds."""
    named: dict[str, float | None] = {}
    for part in [] if text.strip().lower() == "clean" else text.lower().split(","):
        if part.partition(":")[0].strip() not in KINDS:
            raise RebairError(
                f"'{part}' is not a kind of damage: use auto, clean, or some of "
                "blur[:SIGMA], noise[:SIGMA], camera[:SIGMA], jpeg[:QUALITY] and impulse[:SHARE]."
            )
        kind, amounts, probability = Degradation.parse_step(part)
        if probability < 1 or (amounts and amounts[0] < amounts[1]):
            raise RebairError(f"The damage '{part}' is that of one photo: give a single amount.")
        named[kind] = amounts[0] if amounts else None
    if {"noise", "camera"} <= named.keys():
        raise RebairError(f"The damage '{text}' has two kinds of noise: name noise or camera.")
    return named
