"""The damage of DIV2K-C and DIV2K-MC (Deng et al., 2023), on H x W x C floats in 0..1.

Each draws its own strength. Blur comes before the reduction, noise and JPEG after it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Random = np.random.Generator


def matlab_bicubic(image: Floats, scale: float) -> Floats:
    """MATLAB's `imresize`, which mirrors the edges where Pillow renormalises."""
    for _ in range(2):
        length = len(image)
        centres = (np.arange(round(length / scale)) + 0.5) * scale - 0.5
        taps = np.floor(centres - 2 * scale)[:, None] + np.arange(math.ceil(4 * scale) + 2)
        x = np.abs(taps - centres[:, None]).clip(max=2 * scale) / scale
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
        weights /= weights.sum(1, keepdims=True)
        phase = taps.astype(int) % (2 * length)
        rows = np.minimum(phase, 2 * length - 1 - phase)
        terms = (image[r] * w[:, None, None] for r, w in zip(rows.T, weights.T, strict=True))
        image = np.swapaxes(sum(terms), 0, 1)
    return image


def _filtered(image: Floats, kernel: Floats) -> Floats:
    return np.atleast_3d(np.asarray(cv2.filter2D(image, -1, kernel / kernel.sum()), float))


def _square(radius: int) -> Floats:
    """2 x side x side: each tap's offset from the centre."""
    return np.mgrid[-radius : radius + 1, -radius : radius + 1].astype(float)


def _gaussian_blur(image: Floats, scale: float, random: Random) -> Floats:
    y, x = _square(int(random.integers(3, 13)))
    if random.random() < 0.5:
        variances, angle = np.full(2, random.uniform(0, 2 + 0.2 * scale) ** 2), 0.0
    else:
        variances, angle = random.uniform(0, 4 + scale, 2), random.uniform(0, math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    along, across = variances + 1e-8
    distance = (cos * x + sin * y) ** 2 / along + (cos * y - sin * x) ** 2 / across
    return _filtered(image, np.exp(-distance / 2))


def _defocus_blur(image: Floats, scale: float, random: Random) -> Floats:
    radius = int(random.integers(3, 11))
    disc = (np.hypot(*_square(max(8, radius))) <= radius).astype(float)
    side = 5 if radius > 8 else 3
    soft = cv2.GaussianBlur(disc, (side, side), random.uniform(0.1, 0.5))
    return _filtered(image, np.asarray(soft, float))


def _glass_blur(image: Floats, scale: float, random: Random) -> Floats:
    """The released generator shuffles a single row between its two blurs, so only they matter."""
    sigma = random.uniform(1, 2) * math.sqrt(2)
    return _filtered(image, np.exp(-(_square(math.ceil(4 * sigma)) ** 2).sum(0) / (2 * sigma**2)))


def _normal_field(image: Floats, random: Random) -> Floats:
    sigma, kind = random.integers(2, 26) / 255, random.random()
    if kind < 0.4 or image.shape[2] == 1:
        return random.normal(0, sigma, image.shape)
    if kind < 0.8:
        return random.normal(0, sigma, (*image.shape[:2], 1))
    basis = np.linalg.svd(random.random((3, 3)))[0]
    covariance = np.abs(basis.T @ np.diag(random.random(3)) @ basis) * (25 / 255) ** 2
    return random.multivariate_normal(np.zeros(3), covariance, image.shape[:2], "ignore")


def _gaussian_noise(image: Floats, random: Random) -> Floats:
    return image + _normal_field(image, random)


def _speckle_noise(image: Floats, random: Random) -> Floats:
    return image + image * _normal_field(image, random)


def _poisson_noise(image: Floats, random: Random) -> Floats:
    grey = random.random() < 0.5 and image.shape[2] == 3
    light = to_bytes(image @ np.array([[0.299], [0.587], [0.114]]) if grey else image) / 255
    photons = 2 ** math.ceil(math.log2(len(np.unique(light))))
    return image + random.uniform(0.5, 3) * (random.poisson(light * photons) / photons - light)


def _impulse_noise(image: Floats, random: Random) -> Floats:
    shape = (*image.shape[:2], 1) if random.random() < 0.5 else image.shape
    hit = random.random(shape) < random.uniform(0.03, 0.25)
    return np.where(hit, random.random(shape) < random.random(), image)


def _jpeg(image: Floats, random: Random) -> Floats:
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(30, 96))]
    _, file = cv2.imencode(".jpg", to_bytes(image[..., ::-1]), quality)
    return np.atleast_3d(np.asarray(cv2.imdecode(file, cv2.IMREAD_UNCHANGED)))[..., ::-1] / 255


def to_bytes(image: Floats) -> NDArray[np.uint8]:
    return (image.clip(0, 1) * 255).round().astype(np.uint8)


class Corruption(NamedTuple):
    blur: Callable[[Floats, float, Random], Floats] | None
    after: tuple[Callable[[Floats, Random], Floats], ...] = ()

    def apply(self, pixels: NDArray[np.uint8], scale: float, random: Random) -> NDArray[np.uint8]:
        image: Floats = np.atleast_3d(pixels) / 255
        image = matlab_bicubic(self.blur(image, scale, random) if self.blur else image, scale)
        for step in self.after:
            image = step(image, random)
        return to_bytes(image).reshape(image.shape[:2] + pixels.shape[2:])


SUITES = {
    "div2k-c": {
        "GaussianBlur": Corruption(_gaussian_blur),
        "DefocusBlur": Corruption(_defocus_blur),
        "GlassBlur": Corruption(_glass_blur),
        "GaussianNoise": Corruption(None, (_gaussian_noise,)),
        "PoissonNoise": Corruption(None, (_poisson_noise,)),
        "ImpulseNoise": Corruption(None, (_impulse_noise,)),
        "SpeckleNoise": Corruption(None, (_speckle_noise,)),
        "JPEG": Corruption(None, (_jpeg,)),
    },
    "div2k-mc": {
        "BlurJPEG": Corruption(_gaussian_blur, (_jpeg,)),
        "BlurNoise": Corruption(_gaussian_blur, (_gaussian_noise,)),
        "NoiseJPEG": Corruption(None, (_gaussian_noise, _jpeg)),
        "BlurNoiseJPEG": Corruption(_gaussian_blur, (_gaussian_noise, _jpeg)),
    },
}
"""Each in the order of a lifelong run."""
CORRUPTIONS = {name: corruption for suite in SUITES.values() for name, corruption in suite.items()}
