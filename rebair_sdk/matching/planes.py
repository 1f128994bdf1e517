"""The planes of a scene: homographies through paired keypoints."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.keypoints import Pairs
from rebair_sdk.ops.homographies import Homography, map_points

KEYPOINT_TOLERANCE = 2
"""How far a true pair may be off its plane, in pixels of the copy in which it was found."""
_MOST_PLANES = 5
"""Each takes a run of RANSAC, and explains fewer pairs than the last."""
_PLANE_DEPTH = 1.5
"""In tolerances. Near misses belong to the plane, or they would make a second one just like it."""
_MOST_ITERATIONS = 5000
"""Of RANSAC: enough to draw four true pairs where only a fifth are true."""
_FEWEST_INLIERS = 8
"""Twice the four that any homography fits."""
_FEWEST_VOTES = 5
"""Fewer suffice here, since their sizes and angles agree too."""
_MOST_VOTERS = 800
"""Each is compared with every other, so the memory grows with the square."""
_VOTE_DRIFT = 0.25
"""A keypoint's size and angle are rough: its prediction may miss by this share of the distance."""
_VOTE_TURN = 0.4
"""How far two voters' changes of size and angle may differ: by 40%, or by 23 degrees."""
_SINGULAR = 1e-12
"""A fit with a smaller determinant has no usable inverse."""
_MOST_SQUEEZE = 3
"""Of one axis against the other, as on a plane turned by 70 degrees. More is taken for chance."""
_LEAST_RELATIVE_DEPTH = 0.3
"""Of any inlier against their centre. Less means that the fit puts its horizon close to them."""


@dataclass(frozen=True)
class PlaneFit:
    homography: Homography
    """From the image to the reference."""
    zoom: float
    """Reference pixels for each image pixel, where the two were found to agree."""


def _fit_homography(pairs: Pairs, tolerance: float) -> PlaneFit | None:
    """The plane that most pairs lie on, to `tolerance` pixels of the image."""
    if len(pairs.points) < _FEWEST_INLIERS:
        return None
    # Fitted backwards, so that the error is measured in the image, whatever the reference's size.
    try:
        inverse, mask = cv2.findHomography(
            pairs.matches, pairs.points, cv2.USAC_MAGSAC, tolerance, maxIters=_MOST_ITERATIONS
        )
    except cv2.error:  # USAC fails an assertion where the points fix nothing.
        return None
    if (homography := _undone(inverse)) is None:
        return None
    return plausible(homography, pairs.points[mask[:, 0] > 0], _FEWEST_INLIERS)


def _fit_by_votes(pairs: Pairs, tolerance: float) -> PlaneFit | None:
    """For a few true pairs among many false ones, where no four drawn at random are all true.

    With its size and angle, one pair predicts where the others should be.
    """
    if len(pairs.points) < _FEWEST_VOTES:
        return None
    pairs = pairs.where(slice(None, None, -(-len(pairs.points) // _MOST_VOTERS)))
    here, there = (part @ [1, 1j] for part in (pairs.points, pairs.matches))
    steps, turns = here - here[:, None], pairs.turns[:, None]
    misses = np.abs((there - there[:, None]) / turns - steps)
    alike = np.abs(pairs.turns / turns - 1) < _VOTE_TURN
    votes = alike & (misses < tolerance + _VOTE_DRIFT * np.abs(steps))
    pairs = pairs.where(votes[votes.sum(1).argmax()])
    if len(pairs.points) < _FEWEST_VOTES:
        return None
    fit = (
        cv2.estimateAffine2D if len(pairs.points) > _FEWEST_INLIERS else cv2.estimateAffinePartial2D
    )
    inverse, mask = fit(pairs.matches, pairs.points, None, cv2.RANSAC, tolerance)
    if (homography := _undone(inverse)) is None:
        return None
    return plausible(homography, pairs.points[mask[:, 0] > 0], _FEWEST_VOTES)


def fit_planes(pairs: Pairs, tolerance: float) -> Iterator[tuple[PlaneFit, Pairs]]:
    """One plane after another, each with the pairs that it explains and no earlier one does."""
    for number in range(_MOST_PLANES):
        location = _fit_homography(pairs, tolerance)
        if not (location := location or (None if number else _fit_by_votes(pairs, tolerance))):
            return
        laid_over = map_points(np.linalg.inv(location.homography), pairs.matches)
        explained = np.linalg.norm(laid_over - pairs.points, axis=1) < _PLANE_DEPTH * tolerance
        yield location, pairs.where(explained)
        pairs = pairs.where(~explained)


def _undone(fitted: NDArray[Any] | None) -> Homography | None:
    """The inverse of what OpenCV fitted, 2 x 3 or 3 x 3, if there is one."""
    if fitted is None:
        return None
    square = np.vstack([fitted, [0, 0, 1]])[:3]
    return np.linalg.inv(square) if abs(np.linalg.det(square)) > _SINGULAR else None


def plausible(homography: Homography, inliers: NDArray[np.float64], fewest: int) -> PlaneFit | None:
    """None if it mirrors or squeezes the image, or too few different points support it."""
    if len(np.unique(inliers.round() @ [1, 1j])) < fewest:
        return None
    centre = homography @ [*np.median(inliers, axis=0), 1]
    if not centre[2]:
        return None
    homography, centre = homography / centre[2], centre / centre[2]
    jacobian = homography[:2, :2] - np.outer(centre[:2], homography[2, :2])
    longest, shortest = np.linalg.svd(jacobian, compute_uv=False)
    depths = inliers @ homography[2, :2] + homography[2, 2]
    keeps_shape = np.linalg.det(jacobian) > 0 and longest < _MOST_SQUEEZE * shortest
    is_sane = keeps_shape and depths.min() > _LEAST_RELATIVE_DEPTH
    return PlaneFit(homography, float(np.sqrt(longest * shortest))) if is_sane else None
