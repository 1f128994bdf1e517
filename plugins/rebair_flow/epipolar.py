"""In a still scene, each point can lie only on one line of the other photo."""

from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray

from rebair_sdk import Canvas

Array = NDArray[np.float32]

_MOST_POINTS, _FEWEST_POINTS, _TOLERANCE = 3000, 16, 0.3


def epipolar_lines(canvas: Canvas, offsets: Array, certainty: Array) -> Array:
    """3 x h x w: for each cell (a, b, c), such that its true offset has a dx + b dy = c.

    (a, b) has unit length, or is zero if no lines were found. `certainty` is h x w.
    """
    count, matrix = min(_MOST_POINTS, certainty.size // 3), None
    if count >= _FEWEST_POINTS:
        best = np.sort(np.argpartition(-certainty.ravel(), count)[:count])
        points, moves = (field.reshape(-1, 2)[best] for field in (canvas.centres, offsets))
        # USAC fails an assertion where the points fix nothing.
        with suppress(cv2.error):
            matrix, _ = cv2.findFundamentalMat(
                points, points + moves, cv2.USAC_MAGSAC, _TOLERANCE, 0.999, 500
            )
    if matrix is None:
        return np.zeros((3, *certainty.shape), np.float32)
    x, y = canvas.centres.transpose(2, 0, 1).astype(np.float64)
    a, b, c = (row[0] * x + row[1] * y + row[2] for row in matrix)
    lines = np.stack([a, b, -(a * x + b * y + c)]) / np.maximum(np.hypot(a, b), 1e-12)
    return lines.astype(np.float32)
