"""Which of many references are of use to each tile, judged by keypoints alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.geometry import map_points
from rebair_sdk.matching.keypoints import Keypoints, pair_up
from rebair_sdk.matching.locate import fit_planes
from rebair_sdk.photos import Photo
from rebair_sdk.pixels import Size
from rebair_sdk.tiling import Region, tiles

MOST_PER_TILE = 6

_SMALLEST_SIDE, _ENOUGH = 96, 0.98
_PARALLAX = 0.1
"""Of the reference's size: how far outside its homography it may still show the image."""


class Overlay:
    """One photo, laid over an image with these keypoints."""

    def __init__(self, photo: Photo, keypoints: Keypoints) -> None:
        self.photo, self.pairs = photo, pair_up(keypoints, photo.keypoints)
        self.planes = list(fit_planes(self.pairs, 2 * keypoints.precision))
        self.location = self.planes[0][0] if self.planes else None
        self._reach = Region(0, 0, *photo.size).grown(round(_PARALLAX * min(photo.size)))
        self._keypoints = keypoints.points

    def shows(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of K x 2 points of the image it may show."""
        if self.location is None:
            return np.ones(len(points), bool)
        return self._reach.holds(map_points(self.location.homography, points))

    def footprint(self, image: Region) -> Region | None:
        spots = image.lattice(64)
        return image.about(spots[self.shows(spots)])

    def merit(self, part: Region) -> NDArray[np.floating[Any]]:
        """At spots all over a part of the image: the share of keypoints that it matches there.

        It is less for a photo with fewer pixels than the result, and least for one without a place.
        """
        covered, everywhere = self.shows(part.lattice(12)), (self._keypoints, self.pairs.points)
        if self.location is None:
            return covered * (1e-5 * (len(everywhere[1]) + 1) / (len(everywhere[0]) + 1))
        ours, matched = (points[part.holds(points)] for points in everywhere)
        if covered.any():
            ours, matched = ours[self.shows(ours)], matched[self.shows(matched)]
        # So many matches are no accident, whatever the homography says.
        elif len(matched) > 10 + len(ours) / 10:
            covered = ~covered
        return covered * (min(self.location.zoom, 1) ** 2 * (len(matched) + 1) / (len(ours) + 10))


def most_useful(overlays: Sequence[Overlay], part: Region) -> list[int]:
    """Their indices, in order."""
    return sorted(_choose(np.array([overlay.merit(part) for overlay in overlays])))


def side_that_serves(overlays: Sequence[Overlay], size: Size, side: int) -> int:
    """`side`, halved until no tile has to leave out a close-up that it needs."""

    def serves(part: Region) -> bool:
        merits = np.array([overlay.merit(part) for overlay in overlays])
        return bool(
            merits[_choose(merits)].max(0, initial=0).sum() >= _ENOUGH * merits.max(0).sum()
        )

    while len(overlays) > MOST_PER_TILE and side >= 2 * _SMALLEST_SIDE:
        if np.mean([serves(tile.core) for tile in tiles(size, side, 0, 1)]) > 0.9:
            break
        side = -(-side // 2)
    return side


def _choose(merits: NDArray[np.float64]) -> list[int]:
    """One by one, the rows that add most where the others leave gaps."""
    chosen: list[int] = []
    left, best = merits.copy(), np.zeros(merits.shape[1])
    while len(chosen) < MOST_PER_TILE and left.any():
        chosen.append(row := int(np.maximum(left - best, left / 50).sum(1).argmax()))
        best, left[row] = np.maximum(best, left[row]), 0
    return chosen
