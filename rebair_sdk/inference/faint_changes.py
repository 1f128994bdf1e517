"""Holding references back from a photo that is already good."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import to_grey

LEAST_ENLARGEMENT = 1.2
"""From here on a photo lacks detail, however good it is."""

_CELL, _FAINT, _CLEAR, _FAINT_SHARE = 16, 1.5 / 255, 2.5 / 255, 0.3


@torch.no_grad()
def share_of_change(restored: Tensor, result: Tensor) -> Tensor:
    """N x 1 x 1 x 1 in 0..1, for N x C x H x W before and after the references.

    A change that is faint wherever it acts is mostly the references' own grain and compression.
    """
    energy = F.avg_pool2d(to_grey(result - restored).square_(), _CELL, ceil_mode=True)
    # Weighted by itself, so that a close-up of a small part counts in full.
    strength = (energy.square().sum((2, 3), True) / (energy.sum((2, 3), True) + 1e-12)).sqrt()
    return _FAINT_SHARE + (1 - _FAINT_SHARE) * ((strength - _FAINT) / (_CLEAR - _FAINT)).clamp(0, 1)
