"""Blur, noise and JPEG on N x C x H x W in 0..1, with C 1 or 3, on the images' device.

Strengths are N values on the host. Results are not clamped. No call waits for the device,
or heeds autocast.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.colour import to_grey, to_rgb
from rebair_sdk.ops.filters import WIDE, blur, convolve_each
from rebair_sdk.ops.randomness import BatchRandom, to_device
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.utils.devices import computing_in

Floats = NDArray[np.float64]

BLUR_SHAPES = ("gaussian", "disc", "motion")
COLOUR_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""Orthonormal rows: grey, and two directions of colour."""

_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
_DCT = np.cos(np.arange(8)[:, None] * (np.arange(8) + 0.5) * math.pi / 8)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)
# ITU-T T.81, annex K.
_LUMA_STEPS = np.array(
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
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)


def _per_image(values: ArrayLike, images: Tensor) -> Tensor:
    return to_device(values, images.device).view(len(images), -1, 1, 1)


def quantize(images: Tensor) -> Tensor:
    """Clamped, and rounded to 8 bits."""
    return (images.clamp(0, 1) * 255).round() / 255


def mix_channels(matrix: Floats, images: Tensor) -> Tensor:
    with computing_in("fp32", images.device):
        return torch.einsum("oc,nchw->nohw", to_device(matrix, images.device), images)


def blur_kernel(
    shape: str, sigmas: Floats, angle: float, reach: int | None = None, bend: float = 0
) -> Floats:
    """One of `BLUR_SHAPES`, about as wide as a Gaussian with two `sigmas`, cut off at `reach`.

    `bend` curves a motion: its ends lie that share of its half length to one side.
    """
    reach = reach or math.ceil(3 * sigmas.max())
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    cos, sin, sigma = math.cos(angle), math.sin(angle), sigmas.mean()
    along, across = cos * x + sin * y, cos * y - sin * x
    if shape == "disc":
        kernel = (2 * sigma + 0.5 - np.hypot(x, y)).clip(0, 1)
    elif shape == "motion":
        half = math.sqrt(6) * sigma
        # Less the mean of the curve, so that the picture does not move.
        across = across - bend * (along**2 / half - half / 3)
        kernel = (half + 0.5 - abs(along)).clip(0, 1) * (1 - abs(across)).clip(0)
    else:
        kernel = np.exp(-((along / sigmas[0]) ** 2 + (across / sigmas[1]) ** 2) / 2)
    return kernel / kernel.sum()


def convolve(images: Tensor, kernels: Sequence[Floats]) -> Tensor:
    """With a square kernel of odd size for each. Edges are reflected."""
    reach = max(map(len, kernels)) // 2
    weights = np.stack([np.pad(kernel, reach - len(kernel) // 2) for kernel in kernels])
    return convolve_each(images, to_device(weights[:, None], images.device))


def sharpen(images: Tensor, amounts: Floats) -> Tensor:
    """Unsharp masking, as cameras and messengers apply it."""
    return images.lerp(blur(images), -_per_image(amounts, images))


def gaussian_noise(images: Tensor, grey: Floats, colour: Floats, random: BatchRandom) -> Tensor:
    """With these deviations along `COLOUR_AXES`. Equal ones make the channels independent."""
    deviations = _per_image(np.stack([grey, colour, colour], 1), images)
    field = random.normal(3, *size_of(images)).mul_(deviations)
    return images + mix_channels(COLOUR_AXES.T[: images.shape[1]], field)


def camera_noise(images: Tensor, sigmas: Floats, random: BatchRandom) -> Tensor:
    """Smeared by demosaicing, blotchy in colour, and dependent on the brightness.

    `sigmas` are the deviations of its luma at mid grey. Its other traits are drawn.
    """
    size, channels = size_of(images), images.shape[1]
    luma = _smeared(1, size, (0.35, 1.3), (1.5, 4), 0.35, random)
    # A camera's own denoiser leaves sparse specks, and spares the noise beside edges.
    luma = luma - luma.tanh() * random.uniform(-1, 0.8).clamp(min=0)
    noise = luma / luma.square().mean((2, 3), True).sqrt()
    if channels == 3:
        chroma = _smeared(2, size, (0.6, 3), (3, 8), 0.7, random)
        chroma = chroma * random.uniform(0.1, 1) * random.uniform(0.6, 1.4, 2)
        noise = noise + mix_channels(np.linalg.inv(_TO_YCBCR)[:, 1:], chroma)
    grey, soft = to_grey(images), blur(images, WIDE)
    edges = blur((grey - to_grey(soft)).abs(), WIDE).mul_(30).tanh_()
    brightness = to_grey(soft).lerp(soft, random.uniform()).clamp(min=0.06)
    level = (2 * brightness) ** random.uniform(-0.6, 0.4)
    level = level * (1 + edges * random.uniform(-0.6, 0.6).clamp(min=0))
    return images.addcmul(noise, level * _per_image(sigmas, images))


def _smeared(
    channels: int,
    size: Size,
    grain: tuple[float, float],
    blotches: tuple[float, float],
    most_blotchy: float,
    random: BatchRandom,
) -> Tensor:
    """Noise of unit deviation: a mix of two Gaussian blurs, with widths from those ranges."""
    down, across = (torch.fft.fftfreq(n, device=random.device) for n in size)
    falloff = -2 * math.pi**2 * (down[:, None].square() + across.square())
    powers = [(2 * falloff * random.uniform(*widths) ** 2).exp() for widths in (grain, blotches)]
    fine, coarse = (power / power.mean((2, 3), True) for power in powers)
    power = fine.lerp(coarse, most_blotchy * random.uniform() ** 2)[..., : size[1] // 2 + 1]
    return torch.fft.irfft2(torch.fft.rfft2(random.normal(channels, *size)) * power.sqrt(), size)


def impulse_noise(images: Tensor, shares: Floats, random: BatchRandom) -> Tensor:
    """A share of the values, or of whole pixels, turns black or white."""
    draws = random.normal(*images.shape[1:]).div_(math.sqrt(2)).erf_().abs_()
    draws = torch.where(random.uniform() < 0.5, draws[:, :1], draws) / _per_image(shares, images)
    return torch.where(draws < 1, (draws < random.uniform()).to(images), images)


def jpeg_table_scale(quality: ArrayLike) -> Floats:
    """The factor on JPEG's standard tables at a quality of 1 to 100."""
    quality = np.asarray(quality, float)
    return np.where(quality < 50, 50 / quality, np.maximum(2 - quality / 50, 0.01))


def jpeg(images: Tensor, table_scales: Floats) -> Tensor:
    """With chroma at half size, as libjpeg codes it by default, but in floating point."""
    (height, width), dct = size_of(images), to_device(_DCT, images.device)

    def coded(planes: Tensor, table: NDArray[np.int64]) -> Tensor:
        steps = (table * table_scales[:, None, None]).round().clip(1, 255) / 255
        step = to_device(steps, images.device)[:, None, None, None]
        blocks = rearrange(planes, "n c (i y) (j x) -> n c i j y x", y=8, x=8)
        with computing_in("fp32", images.device):
            blocks = dct.T @ ((dct @ blocks @ dct.T / step).round() * step) @ dct
        return rearrange(blocks, "n c i j y x -> n c (i y) (j x)")

    padded = F.pad(to_rgb(images), (0, -width % 16, 0, -height % 16), "replicate") - 128 / 255
    luma, chroma = mix_channels(_TO_YCBCR, padded).split([1, 2], dim=1)
    chroma = coded(F.avg_pool2d(chroma, 2), _CHROMA_STEPS)
    planes = [coded(luma, _LUMA_STEPS), F.interpolate(chroma, scale_factor=2, mode="bilinear")]
    decoded = mix_channels(np.linalg.inv(_TO_YCBCR)[: images.shape[1]], torch.cat(planes, 1))
    return decoded[..., :height, :width] + 128 / 255
