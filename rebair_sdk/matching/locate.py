"""A first, global answer to where a reference lies: keypoints and one homography."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.matching.geometry import Homography, resizing
from rebair_sdk.pixels import resize, scaled, size_of, to_bytes, to_grey

_SIDES = (320, 1280)
_MOST_KEYPOINTS = 6000
_FEWEST_INLIERS = 8


@dataclass(frozen=True)
class Keypoints:
    points: NDArray[np.float64]
    """K x 2, in pixels of the image."""
    descriptors: NDArray[np.float32]
    """K x 128, of unit length."""
    precision: float
    """The size of a pixel of the copy in which they were found."""


@dataclass(frozen=True)
class Location:
    homography: Homography
    """From the image to the reference."""
    zoom: float
    """Reference pixels for each image pixel, where the two were found to agree."""


def find_keypoints(image: Tensor) -> Keypoints:
    """RootSIFT on 1 x C x H x W in 0..1, at about half size: degraded images have no finer ones."""
    size = size_of(image)
    side = min(max(size), np.clip(max(size) / 2, *_SIDES))
    small = resize(to_grey(image), scaled(size, float(side) / max(size)))
    sift = cv2.SIFT.create(_MOST_KEYPOINTS, contrastThreshold=0.015, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(to_bytes(small)[0, 0].cpu().numpy(), None)
    if not found:
        return Keypoints(np.zeros((0, 2)), np.zeros((0, 128), np.float32), 1.0)
    back = resizing(size_of(small), size)
    points = np.array([keypoint.pt for keypoint in found]) @ back[:2, :2] + back[:2, 2]
    roots = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
    return Keypoints(points, roots, float(back[0, 0]))


def locate(image: Keypoints, reference: Keypoints) -> Location | None:
    """None if the two share too few keypoints."""
    if min(len(image.points), len(reference.points)) < _FEWEST_INLIERS:
        return None
    similarity = image.descriptors @ reference.descriptors.T
    rows, nearest = np.arange(len(similarity)), similarity.argmax(1)
    mutual = similarity.argmax(0)[nearest] == rows
    best = similarity[rows, nearest]
    similarity[rows, nearest] = -1
    # Lowe's ratio test, on squared distances.
    keep = mutual & (1 - best < 0.9**2 * (1 - similarity.max(1)))
    return fit_homography(image.points[keep], reference.points[nearest[keep]], 2 * image.precision)


def fit_homography(
    points: NDArray[np.float64], matches: NDArray[np.float64], tolerance: float
) -> Location | None:
    """The plane that most of K x 2 matches lie on, to `tolerance` pixels of the image."""
    if len(points) < _FEWEST_INLIERS:
        return None
    # Fitted backwards, so that the error is measured in the image, whatever the reference's size.
    inverse, mask = cv2.findHomography(matches, points, cv2.USAC_MAGSAC, tolerance, maxIters=5000)
    if inverse is None or abs(np.linalg.det(inverse)) < 1e-12:
        return None
    inliers = np.unique(points[mask[:, 0] > 0].round(), axis=0)
    if len(inliers) < _FEWEST_INLIERS:
        return None
    homography = np.linalg.inv(inverse).astype(np.float64)
    centre = homography @ [*np.median(inliers, axis=0), 1]
    homography, centre = homography / centre[2], centre / centre[2]
    jacobian = homography[:2, :2] - np.outer(centre[:2], homography[2, :2])
    longest, shortest = np.linalg.svd(jacobian, compute_uv=False)
    depths = inliers @ homography[2, :2] + homography[2, 2]
    plausible = np.linalg.det(jacobian) > 0 and longest < 3 * shortest and depths.min() > 0.3
    return Location(homography, float(np.sqrt(longest * shortest))) if plausible else None
