"""Fixed filters on float32 N x C x H x W. The border repeats outwards, and autocast is ignored."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.resizing import cubic
from rebair_sdk.ops.sizes import round_up, size_of

Taps = tuple[float, ...]

NARROW: Taps = (1 / 4, 2 / 4, 1 / 4)
WIDE: Taps = (1 / 64, 6 / 64, 15 / 64, 20 / 64, 15 / 64, 6 / 64, 1 / 64)
"""Binomial filters, with standard deviations of 0.7 and 1.2 pixels."""

_FAST_FFT_MULTIPLE = 16
_LARGE = 500_000
"""From this many values up, four sums of neighbours beat the one call that convolves."""


def _bicubic_taps(factor: int) -> Taps:
    taps = cubic((torch.arange(4 * factor, device="cpu") - (4 * factor - 1) / 2) / factor)
    return tuple((taps / taps.sum()).tolist())


_BICUBIC = {factor: _bicubic_taps(factor) for factor in (2, 4)}


def _kernel(taps: Taps, channels: int, device: torch.device) -> Tensor:
    line = torch.tensor(taps, dtype=torch.float32, device=device)
    return line.outer(line).repeat(channels, 1, 1, 1)


@cache
def _kept_kernel(taps: Taps, channels: int, device: torch.device) -> Tensor:
    """Sending a kernel to a GPU waits for it, so each is sent once."""
    with torch.inference_mode(False):
        return _kernel(taps, channels, device)


def blur(planes: Tensor, taps: Taps = NARROW, stride: int = 1) -> Tensor:
    """With `taps` along both axes. H and W are multiples of `stride`."""
    count, channels, height, width = planes.shape
    padded = F.pad(planes, ((len(taps) - stride) // 2,) * 4, "replicate")
    if isinstance(planes.numel(), torch.SymInt):  # An export with open sizes needs fixed groups.
        kernel = _kernel(taps, channels, planes.device)
        return F.conv2d(padded, kernel, stride=stride, groups=channels)
    if taps == NARROW and stride == 1 and planes.numel() >= _LARGE:
        for _ in range(2):
            padded = padded[..., 1:, :].lerp(padded[..., :-1, :], 0.5)
            padded = padded[..., 1:].lerp(padded[..., :-1], 0.5)
        return padded
    make = _kernel if torch.compiler.is_compiling() else _kept_kernel
    kernel = make(taps, int(count * channels), planes.device)
    with torch.autocast(planes.device.type, enabled=False):
        blurred = F.conv2d(padded.flatten(0, 1)[None], kernel, stride=stride, groups=len(kernel))
    return blurred.reshape(count, channels, height // stride, width // stride)


def convolve_each(images: Tensor, kernels: Tensor) -> Tensor:
    """With N x 1 x K x K kernels of any odd size. Here the border is reflected."""
    reach, (height, width) = kernels.shape[3] // 2, size_of(images)
    padded = pad_to(images, (height + reach, width + reach)).flip(2, 3)
    padded = pad_to(padded, (height + 2 * reach, width + 2 * reach)).flip(2, 3)
    size = round_up(size_of(padded), _FAST_FFT_MULTIPLE)
    spectrum = torch.fft.rfft2(padded, size).mul_(torch.fft.rfft2(kernels, size))
    return torch.fft.irfft2(spectrum, size)[..., 2 * reach :, 2 * reach :][..., :height, :width]


def downsample(planes: Tensor, factor: int) -> Tensor:
    """Bicubic and antialiased, by 2 or 4."""
    return blur(planes, _BICUBIC[factor], factor)


def upsample(planes: Tensor, factor: int) -> Tensor:
    """Bilinear."""
    return F.interpolate(planes, scale_factor=factor, mode="bilinear")


def gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    half = F.pad(planes / 2, (1, 1, 1, 1), "replicate")
    return half[..., 1:-1, 2:] - half[..., 1:-1, :-2], half[..., 2:, 1:-1] - half[..., :-2, 1:-1]


def neighbours(planes: Tensor, side: int, dilation: int = 1) -> Tensor:
    """N x C x side^2 x H x W: the square around each pixel, row by row."""
    count, channels, height, width = planes.shape
    padded = F.pad(planes, (side // 2 * dilation,) * 4, "replicate")
    shifted = padded.unfold(2, height, dilation).unfold(3, width, dilation)
    return shifted.reshape(count, channels, side**2, height, width)
