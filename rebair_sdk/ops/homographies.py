"""Homographies on the host, for placing references. Coordinates are (x, y) of pixel centres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.ops.sizes import Size
from rebair_sdk.ops.warping import LEAST_DEPTH

Homography = NDArray[np.floating[Any]]
"""3 x 3, acting on (x, y, 1). The third coordinate is about 1 for points that are in view."""
Points = NDArray[np.float64]
"""K x 2."""


def translation(x: float, y: float) -> Homography:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def resizing(old: Size, new: Size) -> Homography:
    """Where a pixel goes when its image is resized."""
    x, y = new[1] / old[1], new[0] / old[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def map_points(homography: Homography, points: NDArray[Any]) -> Points:
    """Those beyond the horizon land far outside any image."""
    mapped = points.astype(np.float64) @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / np.maximum(mapped[:, 2:], LEAST_DEPTH)
