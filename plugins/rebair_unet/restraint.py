"""Holding a denoiser back where it takes a texture for noise.

Noise and JPEG damage are all over a photo. So a correction that is much stronger in one part than
in the calmest parts is a mistake, unless the whole photo is being sharpened.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk import ops

_CELL, _CALMEST = 8, 0.1
_LEEWAY, _CLEAR_DAMAGE = 1.45, 2.5 / 255
"""How many times the calmest parts' correction any part may get. From that RMS on, far more."""
_CLIPPED = 0.03
"""So near to black or white, a photo has no room for noise."""
_CLEAR_SHARPENING = 0.05
"""As a share of the detail that is there."""


@torch.no_grad()
def share_to_keep(image: Tensor, correction: Tensor) -> Tensor:
    """N x 1 x H x W in 0..1, for N x 3 x H x W images in 0..1 and what would be added to them."""
    grey = ops.to_grey(image)
    detail = grey - ops.blur(grey, ops.WIDE)
    planes = [correction.square().mean(1, True), detail * detail, detail * ops.to_grey(correction)]
    cells = F.avg_pool2d(torch.cat([grey, *planes], 1), _CELL, ceil_mode=True)
    energy, texture, sharpened = ops.blur(cells[:, 1:], ops.WIDE).split(1, 1)
    strength = energy.sqrt()

    calm = _quantile(strength, (cells[:, :1] - 0.5).abs() < 0.5 - _CLIPPED, _CALMEST)
    allowed = calm * (_LEEWAY + (calm / _CLEAR_DAMAGE) ** 4)
    share = (allowed / strength).square().nan_to_num(1).clamp(max=1)
    textured = texture >= _quantile(texture, texture >= 0, 0.5)
    sharpening = _quantile(sharpened / (texture + 1e-6), textured, 0.5) / _CLEAR_SHARPENING
    share = share + (1 - share) * sharpening.clamp(0, 1)
    return ops.upsample_to(share, _CELL, ops.size_of(image))


def _quantile(values: Tensor, where: Tensor, share: float) -> Tensor:
    return values.where(where, torch.nan).flatten(1).nanquantile(share, 1).view(-1, 1, 1, 1)
