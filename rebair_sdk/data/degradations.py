"""Degradations, written as steps: "blur:1.5,bicubic,noise:5,jpeg:60-90@0.5"."""

import io
import math
import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.data.corruptions import CORRUPTIONS, SUITES
from rebair_sdk.errors import RebairError
from rebair_sdk.ops import degradations as ops
from rebair_sdk.ops.colour import to_bytes
from rebair_sdk.ops.degradations import Floats
from rebair_sdk.ops.randomness import BatchRandom, to_device
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import scaled, size_of

Bytes = NDArray[np.uint8]
"""H x W, or H x W x 3."""
Generator = np.random.Generator

_MOST_BEND = 0.3
_ALIASES = {"realworld": "noise:20,bicubic,jpeg:30"}


def _blur(shape: str, sigma: float, images: Tensor, sizes: Floats, random: BatchRandom) -> Tensor:
    """`sigma` is the deviation that goes with a size of 1."""
    kernels = [
        ops.blur_kernel(shape, np.full(2, sigma * size), turn * math.pi, bend=bend * _MOST_BEND)
        for size, (turn, bend) in zip(sizes, random.values(-1, 1, 2), strict=True)
    ]
    return ops.convolve(images, kernels)


def _enlarged(images: Tensor, factors: Floats, random: BatchRandom) -> Tensor:
    """Factors are rounded to quarters, and those that agree are resized together."""
    size, quarters, result = size_of(images), (4 * factors).round(), torch.empty_like(images)
    for factor in np.unique(quarters):
        rows = to_device(np.flatnonzero(quarters == factor), images.device)
        result[rows] = resize(ops.quantize(resize(images[rows], scaled(size, 4 / factor))), size)
    return result


def _bicubic(images: Tensor, scales: Floats, random: BatchRandom) -> Tensor:
    return resize(images, scaled(size_of(images), 1 / scales[0]))


def _any_filter(images: Tensor, scales: Floats, random: BatchRandom) -> Tensor:
    size, draw = scaled(size_of(images), 1 / scales[0]), random.uniform(0, 3)
    bilinear = F.interpolate(images, size, mode="bilinear", antialias=True)
    other = bilinear.where(draw < 2, F.interpolate(images, size, mode="area"))
    return resize(images, size).where(draw < 1, other)


def _pillow_bicubic(pixels: Bytes, scale: float, random: Generator) -> Bytes:
    height, width = scaled(pixels.shape[:2], 1 / scale)
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def _libjpeg(pixels: Bytes, quality: float, random: Generator) -> Bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=round(quality))
    return np.array(Image.open(file))


class _Kind(NamedTuple):
    limits: tuple[float, float] | None
    """Of its amount. A kind without any reduces the image, and is given the scale."""
    batched: Callable[[Tensor, Floats, BatchRandom], Tensor] | None
    exact: Callable[[Bytes, float, Generator], Bytes] | None = None
    """What a published protocol prescribes, for one image on the CPU."""


_KINDS = {
    "bicubic": _Kind(None, _bicubic, _pillow_bicubic),
    "resize": _Kind(None, _any_filter),
    "blur": _Kind((0.1, 20), partial(_blur, "gaussian", 1)),
    "defocus": _Kind((0.5, 40), partial(_blur, "disc", 1 / 2)),
    "shake": _Kind((2, 100), partial(_blur, "motion", 1 / math.sqrt(24))),
    "enlarged": _Kind((1, 16), _enlarged),
    "sharpen": _Kind((0, 5), lambda x, amounts, _: ops.sharpen(x, amounts)),
    "noise": _Kind((0, 255), lambda x, s, random: ops.gaussian_noise(x, s / 255, s / 255, random)),
    "camera": _Kind((0, 100), lambda x, s, random: ops.camera_noise(x, s / 255, random)),
    "impulse": _Kind((0.001, 0.6), ops.impulse_noise),
    "jpeg": _Kind((1, 100), lambda x, q, _: ops.jpeg(x, ops.jpeg_table_scale(q)), _libjpeg),
}
_PUBLISHED = {name: _Kind(None, None, each.apply) for name, each in CORRUPTIONS.items()}
_NUMBER = r"\s*([0-9]*\.?[0-9]+(?:e-?[0-9]+)?|[0-9]+\.)\s*"
_STEP = re.compile(rf"\s*([a-z]+)\s*(?::{_NUMBER}(?:-{_NUMBER})?)?(?:@{_NUMBER})?")


class Step(NamedTuple):
    kind: str
    amounts: tuple[float, float] | None = None
    """The lowest and the highest, if they were given."""
    probability: float = 1


def _key(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


_CORRUPTION_NAMES = {_key(name): name for name in CORRUPTIONS}
_SUITES = {_key(name): suite for name, suite in SUITES.items()}


class Degradation:
    """Steps, or a published name. docs/degradations.md lists both."""

    def __init__(self, text: str = "bicubic") -> None:
        self.text, key = text, _key(text)
        self.corruption = _CORRUPTION_NAMES.get(key, "")
        """Its name in DIV2K-C or DIV2K-MC, if it is one of theirs."""
        self._suite = [Degradation(name) for name in _SUITES.get(key, ())]
        parts = ("bicubic" if self._suite else _ALIASES.get(key, text)).split(",")
        self._steps = [
            Step(name) if (name := _CORRUPTION_NAMES.get(_key(part))) else self.parse_step(part)
            for part in parts
        ]
        for step in self._steps:
            if not step.amounts and (limits := _kind(step).limits):
                raise _needs_amount(step.kind, limits)
        reductions = sum(step.amounts is None for step in self._steps)
        if reductions > 1:
            raise RebairError(f"The degradation '{text}' reduces the image more than once.")
        self.names_reduction = bool(reductions)
        if not reductions:
            self._steps.insert(0, Step("bicubic"))

    @staticmethod
    def parse_step(text: str) -> Step:
        """From KIND[:AMOUNT[-AMOUNT]][@PROBABILITY]."""
        found, name = _STEP.fullmatch(text.lower()), re.split("[:@]", text.lower())[0].strip()
        if name not in _KINDS:
            raise RebairError(
                f"'{text.strip()}' is not a degradation: use the steps {', '.join(_KINDS)}, "
                f"or one of real-world, {', '.join([*SUITES, *CORRUPTIONS])}."
            )
        if not (limits := _KINDS[name].limits):
            if name != text.strip().lower():
                raise RebairError(f"The degradation '{name}' takes no value and no probability.")
            return Step(name)
        amounts = (float(found[2]), float(found[3] or found[2])) if found and found[2] else None
        if not found or (amounts and not limits[0] <= amounts[0] <= amounts[1] <= limits[1]):
            raise _needs_amount(text.strip(), limits)
        if (probability := float(found[4] or 1)) > 1:
            raise RebairError(f"The degradation '{text.strip()}' needs a probability up to 1.")
        return Step(name, amounts, probability)

    @property
    def domains(self) -> list["Degradation"]:
        """The members of a suite such as `div2k-c`, or else itself."""
        return self._suite or [self]

    def check_damages(self, scale: float, backbone: str) -> None:
        if scale == 1 and self._steps in ([Step("bicubic")], [Step("resize")]) and not self._suite:
            raise RebairError(
                f"{backbone} does not enlarge, so it needs a degradation such as noise:25."
            )

    def __call__(
        self, targets: Tensor, scale: float, random: Generator | BatchRandom, exact: bool = True
    ) -> Tensor:
        """N x C x H x W in 0..1, its sides multiples of `scale`, to N x C x H/s x W/s in 8 bits.

        `exact` takes Pillow's own reduction and JPEG, on the CPU, as published figures do.
        """
        if isinstance(random, Generator):
            random = BatchRandom([random] * len(targets), targets.device)
        if self._suite:
            drawn = [self._suite[each.integers(len(self._suite))] for each in random.generators]
            return torch.cat(
                [one(targets[n, None], scale, random[[n]]) for n, one in enumerate(drawn)]
            )
        images = ops.quantize(targets)
        for step in self._steps:
            apply = partial(_apply, step, scale, exact)
            if step.probability < 1:
                images = random.sometimes(step.probability, apply, images)
            else:
                images = apply(images, random)
        return images

    def random_for(self, name: str, seed: int = 0) -> Generator:
        """Seeded by an image's name, so that its damage does not depend on the other images."""
        return np.random.default_rng([zlib.crc32(ascii(name + self.corruption).encode()), seed])


def _kind(step: Step) -> _Kind:
    return _KINDS.get(step.kind) or _PUBLISHED[step.kind]


def _needs_amount(step: str, limits: Sequence[float]) -> RebairError:
    return RebairError(
        f"The degradation '{step}' needs a value or a range in {limits[0]}-{limits[1]}."
    )


def _apply(step: Step, scale: float, exact: bool, images: Tensor, random: BatchRandom) -> Tensor:
    kind = _kind(step)
    amounts = random.values(*step.amounts)[:, 0] if step.amounts else np.full(len(images), scale)
    if kind.batched and not (exact and kind.exact):
        return ops.quantize(kind.batched(images, amounts, random))
    assert kind.exact
    pixels = to_bytes(images).permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
    done = [np.atleast_3d(one) for one in map(kind.exact, pixels, amounts, random.generators)]
    return to_device(done, images.device).permute(0, 3, 1, 2).contiguous() / 255
