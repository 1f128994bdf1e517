"""Finding keypoints, and pairing those of two photos."""

import cmath
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.ops.colour import to_bytes, to_grey
from rebair_sdk.ops.homographies import map_points, resizing
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, scaled, size_of

_REDUCTION = 2
"""Keypoints are found at half size: degraded images have no finer ones."""
_SIDES = (320, 1400)
"""The range of that copy's longer side. A smaller one has too few, and a larger one is slow."""
_LEAST_CONTRAST = 0.015
"""Well below OpenCV's 0.04, since a soft or dim photo has few keypoints that strong."""
_MOST_KEYPOINTS = 6000
"""Pairing compares each with every other."""
_SQUARES_ACROSS = 12
"""The squares of this grid take turns to keep a keypoint, so that no part goes without."""
_ROWS_AT_ONCE = 1000
"""Of the table of similarities, to bound its memory."""
_LOWE_RATIO = 0.9
"""Laxer than Lowe's 0.8, since the mutual check and RANSAC remove false pairs too."""


@dataclass(frozen=True)
class Keypoints:
    points: NDArray[np.float64]
    """K x 2, in pixels of the image."""
    frames: NDArray[np.complex128]
    """K: the size and angle of each."""
    descriptors: NDArray[np.uint8]
    """K x 128."""
    precision: float
    """The size of a pixel of the copy in which they were found."""


class Pairs(NamedTuple):
    points: NDArray[np.float64]
    """K x 2, in the image."""
    matches: NDArray[np.float64]
    """K x 2, in the reference."""
    turns: NDArray[np.complex128]
    """K: how much larger each is there, and how far turned. 1 where that is not known."""

    def where(self, chosen: Any) -> "Pairs":
        return Pairs(*(part[chosen] for part in self))


def find_keypoints(image: Tensor, size: Size | None = None) -> Keypoints:
    """SIFT on 1 x C x H x W in 0..1. With `size`, they are those of the image resized to that."""
    size = size or size_of(image)
    side = float(min(max(size), np.clip(max(size) / _REDUCTION, *_SIDES)))
    small = to_grey(resize(image, scaled(size, side / max(size))))
    sift = cv2.SIFT.create(contrastThreshold=_LEAST_CONTRAST, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(to_bytes(small)[0, 0].cpu().numpy(), None)
    if not found:
        return Keypoints(np.zeros((0, 2)), np.zeros(0, complex), np.zeros((0, 128), np.uint8), 1.0)
    points, back = np.array([keypoint.pt for keypoint in found]), resizing(size_of(small), size)
    frames = np.array([cmath.rect(k.size * back[0, 0], math.radians(k.angle)) for k in found])
    # Large ones count for more, since only they are shared with a view from further away.
    strengths = np.array([keypoint.response * keypoint.size for keypoint in found])
    kept = _evenly_spread(points * _SQUARES_ACROSS / side, strengths)
    return Keypoints(
        map_points(back, points[kept]),
        frames[kept],
        descriptors[kept].astype(np.uint8),
        float(back[0, 0]),
    )


def _evenly_spread(points: NDArray[np.float64], strengths: NDArray[np.float64]) -> NDArray[np.intp]:
    """The strongest of each unit square, so that a close-up of a dull part is found too."""
    squares = points.astype(int) @ [1, _SQUARES_ACROSS]
    order = np.lexsort((-strengths, squares))
    ranks = np.arange(len(order)) - np.searchsorted(squares[order], squares[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:_MOST_KEYPOINTS]])


def pair_up(image: Keypoints, reference: Keypoints) -> Pairs:
    """Mutual nearest neighbours in RootSIFT that pass Lowe's ratio test."""
    if min(len(image.points), len(reference.points)) < 2:
        return Pairs(image.points[:0], reference.points[:0], image.frames[:0])
    ours, theirs = (
        np.sqrt(d / np.maximum(d.sum(1, np.float32, keepdims=True), 1))
        for d in (image.descriptors, reference.descriptors)
    )
    parts, their_best = [], np.zeros(len(theirs), np.float32)
    for start in range(0, len(ours), _ROWS_AT_ONCE):
        similarity = ours[start : start + _ROWS_AT_ONCE] @ theirs.T
        their_best = np.maximum(their_best, similarity.max(0))
        winners = np.arange(len(similarity)), similarity.argmax(1)
        best, similarity[winners] = similarity[winners], -1
        parts.append((winners[1], best, similarity.max(1)))
    nearest, best, second = map(np.concatenate, zip(*parts, strict=True))
    keep = (best == their_best[nearest]) & (1 - best < _LOWE_RATIO**2 * (1 - second))
    return Pairs(
        image.points, reference.points[nearest], reference.frames[nearest] / image.frames
    ).where(keep)
