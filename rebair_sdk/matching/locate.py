"""A first answer to where a reference lies: keypoints, and a homography through them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.matching.geometry import Homography, map_points, resizing
from rebair_sdk.pixels import resize, scaled, size_of, to_bytes, to_grey

_SIDES = (320, 1400)
_MOST_KEYPOINTS, _SQUARES_ACROSS, _ROWS_AT_ONCE = 6000, 12, 1000
_MOST_PLANES, _PLANE_DEPTH = 5, 1.5
_FEWEST_INLIERS, _FEWEST_IN_A_PART, _PART_TOLERANCE = 8, 20, 16


@dataclass(frozen=True)
class Keypoints:
    points: NDArray[np.float64]
    """K x 2, in pixels of the image."""
    descriptors: NDArray[np.uint8]
    """K x 128."""
    precision: float
    """The size of a pixel of the copy in which they were found."""


class Pairs(NamedTuple):
    points: NDArray[np.float64]
    """K x 2, in the image."""
    matches: NDArray[np.float64]
    """K x 2, in the reference."""

    def where(self, chosen: Any) -> "Pairs":
        return Pairs(self.points[chosen], self.matches[chosen])


@dataclass(frozen=True)
class Location:
    homography: Homography
    """From the image to the reference."""
    zoom: float
    """Reference pixels for each image pixel, where the two were found to agree."""


def find_keypoints(image: Tensor) -> Keypoints:
    """SIFT on 1 x C x H x W in 0..1, at about half size: degraded images have no finer ones."""
    size = size_of(image)
    side = float(min(max(size), np.clip(max(size) / 2, *_SIDES)))
    small = to_grey(resize(image, scaled(size, side / max(size))))
    sift = cv2.SIFT.create(contrastThreshold=0.015, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(to_bytes(small)[0, 0].cpu().numpy(), None)
    if not found:
        return Keypoints(np.zeros((0, 2)), np.zeros((0, 128), np.uint8), 1.0)
    points, back = np.array([keypoint.pt for keypoint in found]), resizing(size_of(small), size)
    # Large ones count for more, since only they are shared with a view from further away.
    strengths = np.array([keypoint.response * keypoint.size for keypoint in found])
    kept = _evenly_spread(points * _SQUARES_ACROSS / side, strengths)
    return Keypoints(
        map_points(back, points[kept]), descriptors[kept].astype(np.uint8), float(back[0, 0])
    )


def _evenly_spread(points: NDArray[np.float64], strengths: NDArray[np.float64]) -> NDArray[np.intp]:
    """The strongest of each unit square, so that a close-up of a dull part is found too."""
    squares = points.astype(int) @ [1, _SQUARES_ACROSS]
    order = np.lexsort((-strengths, squares))
    ranks = np.arange(len(order)) - np.searchsorted(squares[order], squares[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:_MOST_KEYPOINTS]])


def locate(image: Keypoints, reference: Keypoints) -> Location | None:
    """None if the two share too few keypoints."""
    return fit_homography(pair_up(image, reference), 2 * image.precision)


def pair_up(image: Keypoints, reference: Keypoints) -> Pairs:
    """Mutual nearest neighbours in RootSIFT that pass Lowe's ratio test."""
    if min(len(image.points), len(reference.points)) < _FEWEST_INLIERS:
        return Pairs(image.points[:0], reference.points[:0])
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
    keep = (best == their_best[nearest]) & (1 - best < 0.9**2 * (1 - second))
    return Pairs(image.points, reference.points[nearest]).where(keep)


def fit_homography(pairs: Pairs, tolerance: float) -> Location | None:
    """The plane that most pairs lie on, to `tolerance` pixels of the image."""
    if len(pairs.points) < _FEWEST_INLIERS:
        return None
    # Fitted backwards, so that the error is measured in the image, whatever the reference's size.
    try:
        inverse, mask = cv2.findHomography(*pairs[::-1], cv2.USAC_MAGSAC, tolerance, maxIters=5000)
    except cv2.error:  # USAC fails an assertion where the points fix nothing.
        return None
    if inverse is None or abs(np.linalg.det(inverse)) < 1e-12:
        return None
    return _plausible(np.linalg.inv(inverse), pairs.points[mask[:, 0] > 0], _FEWEST_INLIERS)


def fit_planes(pairs: Pairs, tolerance: float) -> Iterator[tuple[Location, Pairs]]:
    """One plane after another, each with the pairs that it explains and no earlier one does."""
    for _ in range(_MOST_PLANES):
        if not (location := fit_homography(pairs, tolerance)):
            return
        laid_over = map_points(np.linalg.inv(location.homography), pairs.matches)
        explained = np.linalg.norm(laid_over - pairs.points, axis=1) < _PLANE_DEPTH * tolerance
        yield location, pairs.where(explained)
        pairs = pairs.where(~explained)


def fit_part(pairs: Pairs, whole: Location | None) -> Location | None:
    """`whole`, with an affine correction if the pairs of one part of the image call for it."""
    if len(pairs.points) < _FEWEST_IN_A_PART:
        return whole
    base = whole.homography if whole else np.eye(3)
    laid_over = map_points(np.linalg.inv(base), pairs.matches)
    inverse, mask = cv2.estimateAffine2D(laid_over, pairs.points, None, cv2.RANSAC, _PART_TOLERANCE)
    if inverse is None or abs(np.linalg.det(inverse[:, :2])) < 1e-12:
        return whole
    inliers = mask[:, 0] > 0
    misses = np.linalg.norm(laid_over - pairs.points, axis=1)
    if whole and np.sum(misses < 2 * _PART_TOLERANCE) > 0.8 * inliers.sum():
        return whole
    corrected = base @ np.linalg.inv(np.vstack([inverse, [0, 0, 1]]))
    return _plausible(corrected, pairs.points[inliers], _FEWEST_IN_A_PART) or whole


def _plausible(
    homography: Homography, inliers: NDArray[np.float64], fewest: int
) -> Location | None:
    inliers = np.unique(inliers.round(), axis=0)
    if len(inliers) < fewest:
        return None
    centre = homography @ [*np.median(inliers, axis=0), 1]
    homography, centre = homography / centre[2], centre / centre[2]
    jacobian = homography[:2, :2] - np.outer(centre[:2], homography[2, :2])
    longest, shortest = np.linalg.svd(jacobian, compute_uv=False)
    depths = inliers @ homography[2, :2] + homography[2, 2]
    plausible = np.linalg.det(jacobian) > 0 and longest < 3 * shortest and depths.min() > 0.3
    return Location(homography, float(np.sqrt(longest * shortest))) if plausible else None
