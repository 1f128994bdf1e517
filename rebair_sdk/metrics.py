"""PSNR and SSIM as restoration papers report them: on luma, in 8 bits, without a border."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.pixels import to_bytes

BORDER = 4
SSIM_WINDOW = 11
_PERFECT = 100.0


def _luma(image: Tensor, border: int) -> Tensor:
    """BT.601 Y in 16..235; a grey image is scored as it is."""
    values = to_bytes(image).cpu().double()
    if values.shape[1] == 3:
        weights = torch.tensor([65.481, 128.553, 24.966], dtype=torch.float64).view(1, 3, 1, 1)
        values = 16 + (values * weights).sum(1, keepdim=True) / 255
    return values[..., border : values.shape[2] - border, border : values.shape[3] - border]


def psnr(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """In dB, for two 1 x C x H x W images in 0..1. Equal ones score 100, so that means exist."""
    error = (_luma(image, border) - _luma(target, border)).square().mean()
    return min(float(10 * torch.log10(255**2 / error)), _PERFECT)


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
