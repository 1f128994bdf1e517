"""Blur, noise and JPEG on N x C x H x W in 0..1, with a strength for each of the N."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk import pad_to, size_of, to_rgb

Random = np.random.Generator

SHAPES = ("gaussian", "disc", "motion")
COLOUR_AXES = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
"""Orthonormal rows: grey, and two directions of colour."""

_TO_YCBCR = torch.tensor(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
_FREQUENCIES = torch.arange(8.0)[:, None]
_DCT = F.normalize(torch.cos(_FREQUENCIES * (_FREQUENCIES.T + 0.5) * math.pi / 8), dim=1)
# ITU-T T.81, annex K.
_LUMA_STEPS = torch.tensor(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = F.pad(
    torch.tensor([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]),
    (0, 4, 0, 4),
    value=99,
)


def _per_image(values: np.ndarray, images: Tensor) -> Tensor:
    return torch.as_tensor(values).to(images).view(len(images), -1, 1, 1)


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return torch.einsum("oc,nchw->nohw", matrix.to(images), images)


def blur_kernel(
    shape: str, sigmas: np.ndarray, angle: float, reach: int | None = None
) -> np.ndarray:
    """One of `SHAPES`, about as wide as a Gaussian with two `sigmas`, and cut off at `reach`."""
    reach = reach or math.ceil(3 * sigmas.max())
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    cos, sin, sigma = math.cos(angle), math.sin(angle), sigmas.mean()
    along, across = cos * x + sin * y, cos * y - sin * x
    if shape == "disc":
        kernel = (2 * sigma + 0.5 - np.hypot(x, y)).clip(0, 1)
    elif shape == "motion":
        kernel = (math.sqrt(6) * sigma + 0.5 - abs(along)).clip(0, 1) * (1 - abs(across)).clip(0)
    else:
        kernel = np.exp(-((along / sigmas[0]) ** 2 + (across / sigmas[1]) ** 2) / 2)
    return kernel / kernel.sum()


def blur(images: Tensor, kernels: Sequence[np.ndarray]) -> Tensor:
    """With a square kernel of odd size for each. Edges are reflected."""
    reach, (height, width) = max(map(len, kernels)) // 2, size_of(images)
    weights = np.stack([np.pad(kernel, reach - len(kernel) // 2) for kernel in kernels])
    padded = pad_to(images, (height + reach, width + reach)).flip(2, 3)
    padded = pad_to(padded, (height + 2 * reach, width + 2 * reach)).flip(2, 3)
    size = size_of(padded)
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(
        torch.from_numpy(weights[:, None]).to(images), size
    )
    return torch.fft.irfft2(spectrum, size)[..., 2 * reach :, 2 * reach :]


def noise(images: Tensor, grey: np.ndarray, colour: np.ndarray, random: Random) -> Tensor:
    """Gaussian, with these deviations along `COLOUR_AXES`. Equal ones make channels independent."""
    field = torch.from_numpy(random.standard_normal((len(images), 3, *size_of(images)), np.float32))
    field = field.to(images) * _per_image(np.stack([grey, colour, colour], 1), images)
    return images + mix_channels(COLOUR_AXES.T, field)[:, : images.shape[1]]


def impulses(images: Tensor, shares: np.ndarray, random: Random) -> Tensor:
    """A share of the values, or of whole pixels, turns black or white."""
    draws = torch.from_numpy(random.random(images.shape, np.float32)).to(images)
    whole, white = (_per_image(random.random(len(images)), images) for _ in range(2))
    draws = torch.where(whole < 0.5, draws[:, :1], draws) / _per_image(shares, images)
    return torch.where(draws < 1, (draws < white).to(images), images)


def coarseness(quality: np.ndarray | float) -> np.ndarray:
    """The factor on JPEG's standard tables at a quality of 1 to 100."""
    return np.where(np.less(quality, 50), 50 / quality, np.maximum(2 - quality / 50, 0.01))


def jpeg(images: Tensor, factors: np.ndarray) -> Tensor:
    """With chroma at half size, and the standard tables times `factors`."""
    height, width = size_of(images)
    dct, factor = _DCT.to(images), _per_image(factors, images)[..., None, None]

    def quantised(planes: Tensor, steps: Tensor) -> Tensor:
        blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8)
        step = steps.to(images) * factor / 255
        blocks = dct.T @ ((dct @ blocks @ dct.T / step).round() * step) @ dct
        return blocks.transpose(3, 4).reshape(planes.shape)

    padded = F.pad(to_rgb(images), (0, -width % 16, 0, -height % 16), "replicate") - 128 / 255
    luma, chroma = mix_channels(_TO_YCBCR, padded).split([1, 2], dim=1)
    chroma = F.interpolate(quantised(F.avg_pool2d(chroma, 2), _CHROMA_STEPS), scale_factor=2)
    planes = mix_channels(_TO_YCBCR.inverse(), torch.cat([quantised(luma, _LUMA_STEPS), chroma], 1))
    return planes[:, : images.shape[1], :height, :width] + 128 / 255


def in_8_bits(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round() / 255


def charbonnier(difference: Tensor) -> Tensor:
    """For values in 0..255 units."""
    return (difference.square() + 1e-3).sqrt().mean()
