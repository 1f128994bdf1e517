"""All that bears on each cell's offset, as equations for the aligner to weigh."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_flow.epipolar import epipolar_lines
from rebair_sdk import Canvas, Hint

Array = NDArray[np.float32]

FIRST_WEIGHTS = (1, 0.05, 0.05, 0.05, 5, 0.05, 0.05, 0.05)
"""Of the four comparisons, the epipolar line, two local means and staying put, before training."""
PLANES = 41

_FLOOR = 2e-6


class Clues(NamedTuple):
    offsets: Tensor
    """2 x h x w."""
    equations: Tensor
    """8 x 5 x h x w, each as `smooth_step` takes them."""
    planes: Tensor
    """`PLANES` x h x w, to judge them by."""
    light: Tensor
    """h x w: the factor that gives the reference the image's contrast."""


def blur(values: Array, sigma: float) -> Array:
    """Wide ones at a lower size, where they cost little."""
    if sigma <= 2 or min(values.shape[:2]) < 8:
        return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma), np.float32)
    height, width = values.shape[:2]
    small = cv2.resize(values, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(blur(np.asarray(small), sigma / 2), (width, height)), np.float32)


def _level(energy: Array) -> Array:
    return np.log(energy + _FLOOR) / 3 + 3


class Witness:
    """Compares the reference with the backbone's output and with the input, in two bands each.

    The input is noisy, but the backbone has removed detail with the noise. Which to believe is for
    the aligner to learn.
    """

    def __init__(
        self, canvas: Canvas, image: Tensor, hint: Hint, offsets: Array, lines: Array | None = None
    ) -> None:
        self.canvas = canvas
        pictures = [canvas.grey(image if p is None else p) for p in (hint.restored, hint.observed)]
        cells = [canvas.image_cells, canvas.reduce(pictures[1])]
        self._coarse = [picture - blur(picture, 0.8) for picture in cells]
        self._fine = [picture - blur(picture, canvas.cell / 2) for picture in pictures]
        self._shapes = self._strength(canvas.image_cells)
        self._constants = [
            _level(blur((cells[0] - cells[1]) ** 2, 4)),
            _level(self._pooled(self._fine[1] ** 2)),
            np.full_like(cells[0], 4 / canvas.cell - 1),
            np.full_like(cells[0], canvas.softness),
            *(_level(change**2) for change in self._changes(canvas.image_cells)),
        ]
        if lines is None:
            lines = epipolar_lines(
                canvas, offsets, self._certainty(next(self._compare(offsets))[0])
            )
        self.lines = lines

    def clues(self, offsets: Array) -> Clues:
        u, planes, equations = np.ascontiguousarray(offsets.transpose(2, 0, 1)), [], []
        comparisons = list(self._compare(offsets))
        for terms, error, texture, _ in comparisons:
            xx, yy, xy = terms[0] + 0.3, terms[1] + 0.3, terms[2]
            x, y = terms[3] + 0.3 * u[0], terms[4] + 0.3 * u[1]
            alone = np.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy**2)
            planes += [np.log(xx + yy) / 2, _level(error), _level(texture)]
            planes += [*np.arcsinh(3 * (alone - u))]
            equations.append(terms)
        xx, yy, xy = equations[0][:3]
        certainty, one = self._certainty(equations[0]) + 1e-4, np.ones_like(xx)
        planes += [(xx - yy) / (xx + yy + 0.1), 2 * xy / (xx + yy + 0.1)]

        # Lenses bend the lines a little, which shows as an error that neighbours share.
        a, b, c = self.lines
        miss = a * u[0] + b * u[1] - c
        weight = certainty / (1 + (miss / 0.3) ** 2) ** 2 + 1e-12
        total = blur(weight, 8)
        bias = blur(weight * miss, 8) / total
        miss, c = miss - bias, c + bias
        equations.append(np.stack([a * a, b * b, a * b, a * c, b * c]) / (1 + (2 * miss) ** 2))
        planes += [np.arcsinh(5 * np.abs(miss)), a * a - b * b, 2 * a * b]
        planes.append(total / blur(certainty, 8))

        for sigma in (2, 6):
            total = blur(certainty, sigma)
            mean = np.stack([blur(certainty * part, sigma) for part in u]) / total
            distance = ((mean - u) ** 2).sum(0)
            equations.append(np.stack([one, one, 0 * one, *mean]) / (1 + distance))
            spread = blur(certainty * np.minimum(distance, 4), sigma) / total
            planes += [np.log(distance + 1e-3) / 2 + 1, np.log(spread + 1e-3) / 2 + 1]
        equations.append(np.stack([one, one, 0 * one, *u]))
        planes += [np.arcsinh(5 * change) for part in u for change in self._changes(part)]
        planes += [self.canvas.exists(offsets), *self._constants]
        stacks = (u, np.stack(equations), np.stack(planes), comparisons[0][3])
        return Clues(*(torch.from_numpy(stack.astype(np.float32, copy=False)) for stack in stacks))

    def _compare(self, offsets: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Four times: normal equations, the energies of error and reference, and the light."""
        canvas = self.canvas
        warped, exists = canvas.warp(offsets), canvas.exists(offsets)
        cells = canvas.softened(canvas.reduce(warped))
        light = np.sqrt(self._shapes / self._strength(cells[..., 0])).clip(0.3, 3)
        coarse = cv2.split(cells - blur(cells, 0.8))
        fine = cv2.split(warped - blur(warped, canvas.cell / 2))
        for (texture, dx, dy), pictures in ((coarse, self._coarse), (fine, self._fine)):
            pairs = (dx, dx), (dy, dy), (dx, dy), (texture, dx), (texture, dy), (texture, texture)
            xx, yy, xy, tx, ty, tt = (self._pooled(p * q) * light**2 for p, q in pairs)
            for own in pictures:
                ox, oy, ot = (self._pooled(own * other) * light for other in (dx, dy, texture))
                error = blur(np.maximum(self._pooled(own * own) - 2 * ot + tt, 0), 0.9)
                x = ox - tx + xx * offsets[..., 0] + xy * offsets[..., 1]
                y = oy - ty + xy * offsets[..., 0] + yy * offsets[..., 1]
                trust = exists / (error + _FLOOR)
                terms = np.stack([blur(trust * term, 0.6) for term in (xx, yy, xy, x, y)])
                yield terms, error, tt, light

    def _pooled(self, values: Array) -> Array:
        height, width = self.canvas.image_cells.shape
        return np.asarray(cv2.resize(values, (width, height), interpolation=cv2.INTER_AREA))

    @staticmethod
    def _strength(cells: Array) -> Array:
        return blur((blur(cells, 0.6) - blur(cells, 2)) ** 2, 3) + 10 * _FLOOR

    @staticmethod
    def _certainty(equations: Array) -> Array:
        """High only where both directions are fixed."""
        return np.sqrt(np.maximum(equations[0] * equations[1] - equations[2] ** 2, 0))

    @staticmethod
    def _changes(plane: Array) -> list[Array]:
        """To the cell below, and to the one on the right."""
        return [np.diff(plane, axis=0, append=plane[-1:]), np.diff(plane, append=plane[:, -1:])]
