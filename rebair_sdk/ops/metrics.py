"""PSNR and SSIM as restoration papers report them: on luma, in 8 bits, without a border."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.errors import RebairError
from rebair_sdk.ops.colour import to_bytes
from rebair_sdk.ops.sizes import size_of

BORDER = 4
SSIM_WINDOW = 11
_PERFECT = 100.0


def scored_part(image: Tensor, border: int) -> Tensor:
    """As uint8, without the border."""
    return to_bytes(image[..., border : image.shape[2] - border, border : image.shape[3] - border])


def _check_pair(image: Tensor, target: Tensor, border: int, window: int = 1) -> None:
    for each in (image, target):
        is_float = isinstance(each, Tensor) and each.is_floating_point()
        if not is_float or each.ndim != 4 or each.shape[1] not in (1, 3) or not len(each):
            raise RebairError("Scores need float tensors, N x C x H x W with 1 or 3 channels.")
    if image.shape != target.shape:
        shapes = f"{tuple(image.shape)} and {tuple(target.shape)}"
        raise RebairError(f"Scores need two images of one shape, not {shapes}.")
    if not isinstance(border, int) or border < 0:
        raise RebairError(f"The border is a number of pixels, not {border!r}.")
    if min(size_of(image)) < (smallest := 2 * border + window):
        raise RebairError(f"The images are too small to score: each side needs {smallest} pixels.")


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
    """In dB, of the mean error of N x C x H x W in 0..1. Equal ones score 100, so means exist."""
    _check_pair(image, target, border)
    return _decibels(_luma(image, border) - _luma(target, border))


def rgb_psnr(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """The same over all channels."""
    _check_pair(image, target, border)
    return _decibels(scored_part(image, border).cpu().double() - scored_part(target, border).cpu())


def ssim(image: Tensor, target: Tensor, border: int = BORDER) -> float:
    """The mean over N x C x H x W in 0..1, with a Gaussian window of sigma 1.5."""
    _check_pair(image, target, border, SSIM_WINDOW)
    a, b = _luma(image, border), _luma(target, border)
    offsets = torch.arange(SSIM_WINDOW, dtype=torch.float64) - SSIM_WINDOW // 2
    window = (-(offsets**2) / (2 * 1.5**2)).softmax(0).view(1, 1, 1, -1)
    moments = F.conv2d(F.conv2d(torch.cat([a, b, a * a + b * b, a * b]), window), window.mT)
    mean_a, mean_b, squares, product = moments.chunk(4)
    c1, c2 = 2.55**2, 7.65**2
    luminance = (2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)
    structure = (2 * (product - mean_a * mean_b) + c2) / (squares - mean_a**2 - mean_b**2 + c2)
    return float((luminance * structure).mean())
