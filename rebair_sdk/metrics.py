"""PSNR and SSIM as restoration papers report them: on luma, in 8 bits, without a border."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.pixels import to_bytes

BORDER = 4
SSIM_WINDOW = 11
_PERFECT = 100.0


def scored_part(image: Tensor, border: int) -> Tensor:
    """As uint8, without the border."""
    return to_bytes(image[..., border : image.shape[2] - border, border : image.shape[3] - border])


def _luma(image: Tensor, border: int) -> Tensor:
    """BT.601 Y in 16..235; a grey image is scored as it is."""
    values = scored_part(image, border).cpu().double()
    if values.shape[1] == 1:
        return values
    weights = torch.tensor([65.481, 128.553, 24.966], dtype=torch.float64).view(1, 3, 1, 1)
    return 16 + (values * weights).sum(1, keepdim=True) / 255


def _decibels(error: Tensor) -> float:
    return min(float(10 * torch.log10(255**2 / error.square().mean())), _PERFECT)


def psnr(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """In dB, for two 1 x C x H x W images in 0..1. Equal ones score 100, so that means exist."""
    return _decibels(_luma(image, border) - _luma(target, border))


def rgb_psnr(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """The same over all channels."""
    return _decibels(scored_part(image, border).cpu().double() - scored_part(target, border).cpu())


def ssim(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """For two 1 x C x H x W images in 0..1, with a Gaussian window of sigma 1.5."""
    a, b = _luma(image, border), _luma(target, border)
    offsets = torch.arange(SSIM_WINDOW, dtype=torch.float64) - SSIM_WINDOW // 2
    window = (-(offsets**2) / (2 * 1.5**2)).softmax(0).view(1, 1, 1, -1)
    moments = F.conv2d(F.conv2d(torch.cat([a, b, a * a + b * b, a * b]), window), window.mT)
    mean_a, mean_b, squares, product = moments
    c1, c2 = 2.55**2, 7.65**2
    luminance = (2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)
    structure = (2 * (product - mean_a * mean_b) + c2) / (squares - mean_a**2 - mean_b**2 + c2)
    return float((luminance * structure).mean())
