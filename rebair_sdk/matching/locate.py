"""A first answer to where a reference lies: homographies through paired keypoints."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.geometry import Homography, map_points
from rebair_sdk.matching.keypoints import Keypoints, Pairs, pair_up

_MOST_PLANES, _PLANE_DEPTH, _MOST_VOTERS = 5, 1.5, 800
_FEWEST_INLIERS, _FEWEST_VOTES, _FEWEST_IN_A_PART, _PART_TOLERANCE = 8, 5, 20, 16
_WITHIN_REACH = 48
"""In pixels: what a matcher can make up for. A part that is no further off matches as the whole."""


@dataclass(frozen=True)
class Location:
    homography: Homography
    """From the image to the reference."""
    zoom: float
    """Reference pixels for each image pixel, where the two were found to agree."""


def locate(image: Keypoints, reference: Keypoints) -> Location | None:
    """None if the two share too few keypoints."""
    planes = fit_planes(pair_up(image, reference), 2 * image.precision)
    return next((location for location, _ in planes), None)


def _fit_homography(pairs: Pairs, tolerance: float) -> Location | None:
    """The plane that most pairs lie on, to `tolerance` pixels of the image."""
    if len(pairs.points) < _FEWEST_INLIERS:
        return None
    # Fitted backwards, so that the error is measured in the image, whatever the reference's size.
    try:
        inverse, mask = cv2.findHomography(
            pairs.matches, pairs.points, cv2.USAC_MAGSAC, tolerance, maxIters=5000
        )
    except cv2.error:  # USAC fails an assertion where the points fix nothing.
        return None
    if (homography := _undone(inverse)) is None:
        return None
    return _plausible(homography, pairs.points[mask[:, 0] > 0], _FEWEST_INLIERS)


def _fit_by_votes(pairs: Pairs, tolerance: float) -> Location | None:
    """For a few true pairs among many false ones, where no four drawn at random are all true.

    With its size and angle, one pair predicts where the others should be.
    """
    if len(pairs.points) < _FEWEST_VOTES:
        return None
    pairs = pairs.where(slice(None, None, -(-len(pairs.points) // _MOST_VOTERS)))
    here, there = (part @ [1, 1j] for part in (pairs.points, pairs.matches))
    steps, turns = here - here[:, None], pairs.turns[:, None]
    misses = np.abs((there - there[:, None]) / turns - steps)
    votes = (misses < tolerance + np.abs(steps) / 4) & (np.abs(pairs.turns / turns - 1) < 0.4)
    pairs = pairs.where(votes[votes.sum(1).argmax()])
    if len(pairs.points) < _FEWEST_VOTES:
        return None
    fit = (
        cv2.estimateAffine2D if len(pairs.points) > _FEWEST_INLIERS else cv2.estimateAffinePartial2D
    )
    inverse, mask = fit(pairs.matches, pairs.points, None, cv2.RANSAC, tolerance)
    if (homography := _undone(inverse)) is None:
        return None
    return _plausible(homography, pairs.points[mask[:, 0] > 0], _FEWEST_VOTES)


def fit_planes(pairs: Pairs, tolerance: float) -> Iterator[tuple[Location, Pairs]]:
    """One plane after another, each with the pairs that it explains and no earlier one does."""
    for number in range(_MOST_PLANES):
        location = _fit_homography(pairs, tolerance)
        if not (location := location or (None if number else _fit_by_votes(pairs, tolerance))):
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
    if (correction := _undone(inverse)) is None:
        return whole
    inliers = mask[:, 0] > 0
    misses = np.linalg.norm(laid_over - pairs.points, axis=1)
    if whole and np.sum(misses < _WITHIN_REACH) > 0.8 * inliers.sum():
        return whole
    return _plausible(base @ correction, pairs.points[inliers], _FEWEST_IN_A_PART) or whole


def _undone(fitted: NDArray[Any] | None) -> Homography | None:
    """The inverse of what OpenCV fitted, 2 x 3 or 3 x 3, if there is one."""
    if fitted is None:
        return None
    square = np.vstack([fitted, [0, 0, 1]])[:3]
    return np.linalg.inv(square) if abs(np.linalg.det(square)) > 1e-12 else None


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
