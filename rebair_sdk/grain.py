"""Telling a reference's detail from its noise. Images are 1 x C x H x W in 0..1, on the CPU.

In a textured place the add-on cannot tell the two apart. The whole photo's smooth places can.
"""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.pixels import pad_to, round_up, size_of, to_grey

NOISY = 10 / 255
"""In brightness. Clean photos stay below it, even of a forest."""

_BLOCK = 8
# Each band's sigma, and how much of white noise falls into it.
_BANDS = ((1.0, 0.76), (2.5, 0.2))
_CAUTION = 3
"""A blurry reference does no harm, so the noise is overrated."""


def noise_level(image: Tensor) -> float:
    """Its standard deviation, by Immerkaer's filter on the smoothest blocks that do not clip."""
    if min(size_of(image)) < 4 * _BLOCK:
        return 0
    grey = to_grey(image)
    energy = F.avg_pool2d((grey.diff(2, 2).diff(2, 3) / 6).square(), _BLOCK)
    energy = energy[(F.avg_pool2d(grey[..., 1:-1, 1:-1], _BLOCK) - 0.5).abs() < 0.4]
    return 1.3 * float(energy.quantile(0.1).sqrt()) if len(energy) else 0


def sharpness(image: Tensor) -> float:
    """The finest changes against coarser ones, whatever the contrast."""
    grey = pad_to(to_grey(image), round_up(size_of(image), 3 * _BLOCK))
    fine, coarse = (float(g.diff(2, 3).abs().mean()) for g in (grey, F.avg_pool2d(grey, _BLOCK)))
    return fine / (coarse + 1e-6)


def denoised(image: Tensor, level: float) -> Tensor:
    """A Wiener filter. Of the finer bands it keeps only the brightness."""
    detail = torch.zeros(())
    for sigma, share in _BANDS:
        smooth = _blurred(image, sigma)
        band, image = to_grey(image - smooth), smooth
        noise = _CAUTION * (share * level) ** 2
        detail = detail + band * (1 - noise / _blurred(band.square(), 2 * sigma)).clamp(0, 1)
    return image + detail


def _blurred(image: Tensor, sigma: float) -> Tensor:
    planes = [cv2.GaussianBlur(plane, (0, 0), sigma) for plane in image[0].contiguous().numpy()]
    return torch.from_numpy(np.stack(planes))[None]
