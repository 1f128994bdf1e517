"""Solving for offsets that fit the pictures and vary little, except at edges."""

import torch
from torch import Tensor
from torch.nn import functional as F

_STIFFNESS, _EDGE, _DAMPING = 0.3, 0.05, 0.02


def smooth_step(
    offsets: Tensor, terms: Tensor, stiffness: Tensor | None = None, iterations: int = 8
) -> Tensor:
    """The change to 2 x h x w `offsets` that minimises a data term plus their total variation.

    `terms` is 5 x h x w: each cell's normal equations [xx xy; xy yy] u = [x; y] for the new
    offsets, in the order xx, yy, xy, x, y. `stiffness`, 2 x h x w, multiplies each cell's bond with
    the one below and the one to its right. It is differentiable.
    """
    down, across = (
        _STIFFNESS * (offsets.diff(dim=axis).square().sum(0) + _EDGE**2).rsqrt() for axis in (1, 2)
    )
    if stiffness is not None:
        down, across = down * stiffness[0, :-1], across * stiffness[1, :, :-1]
    own = terms[:2] + _DAMPING
    vertical, horizontal = F.pad(down, (0, 0, 1, 1)), F.pad(across, (1, 1))
    diagonal = own + (vertical[1:] + vertical[:-1] + horizontal[:, 1:] + horizontal[:, :-1])

    def multiply(field: Tensor) -> Tensor:
        result = torch.addcmul(own * field, terms[2], field.flip(0))
        result = result - F.pad(down * field.diff(dim=1), (0, 0, 1, 1)).diff(dim=1)
        return result - F.pad(across * field.diff(dim=2), (1, 1)).diff(dim=2)

    # Preconditioned conjugate gradients. Each iteration carries news one cell further.
    residual = terms[3:] + _DAMPING * offsets - multiply(offsets)
    step, direction = torch.zeros_like(offsets), residual / diagonal
    remaining = (residual * direction).sum()
    for _ in range(iterations):
        response = multiply(direction)
        length = remaining / (direction * response).sum().clamp(min=1e-12)
        step, residual = step + length * direction, residual - length * response
        scaled = residual / diagonal
        before, remaining = remaining, (residual * scaled).sum()
        direction = scaled + remaining / before.clamp(min=1e-12) * direction
    return step.nan_to_num()
