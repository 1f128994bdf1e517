"""Solving for offsets that fit the pictures and vary little, except at edges."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

_STIFFNESS, _EDGE, _DAMPING, _ITERATIONS = 0.3, 0.05, 0.02, 8


def smooth_step(offsets: Array, terms: Array) -> Array:
    """The change to h x w x 2 `offsets` that minimises a data term plus their total variation.

    `terms` is 5 x h x w: each cell's normal equations [xx xy; xy yy] u = [x; y], in the order xx,
    yy, xy, x, y. A few preconditioned conjugate-gradient iterations are enough.
    """
    start = np.ascontiguousarray(offsets.transpose(2, 0, 1))
    down, across = (
        _STIFFNESS / np.sqrt((np.diff(start, axis=axis) ** 2).sum(0) + _EDGE**2) for axis in (1, 2)
    )
    diagonal = terms[:2] + _DAMPING
    diagonal[:, 1:] += down
    diagonal[:, :-1] += down
    diagonal[..., 1:] += across
    diagonal[..., :-1] += across

    def multiply(field: Array) -> Array:
        result = diagonal * field + terms[2] * field[::-1]
        result[:, 1:] -= down * field[:, :-1]
        result[:, :-1] -= down * field[:, 1:]
        result[..., 1:] -= across * field[..., :-1]
        result[..., :-1] -= across * field[..., 1:]
        return result

    residual = terms[3:] + _DAMPING * start - multiply(start)
    step, direction = np.zeros_like(start), residual / diagonal
    remaining = (residual * direction).sum()
    for _ in range(_ITERATIONS):
        response = multiply(direction)
        length = remaining / max((direction * response).sum(), 1e-20)
        step += length * direction
        residual -= length * response
        scaled = residual / diagonal
        before, remaining = remaining, (residual * scaled).sum()
        direction = scaled + remaining / max(before, 1e-20) * direction
    return np.ascontiguousarray(np.nan_to_num(step).transpose(1, 2, 0))
