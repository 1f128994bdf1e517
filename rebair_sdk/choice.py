"""Which of many references are of use to each tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.geometry import Points, map_points
from rebair_sdk.matching.localization import Overlay
from rebair_sdk.pixels import Size
from rebair_sdk.tiling import Region, tiles

MOST_PER_TILE = 6

_SMALLEST_SIDE, _ENOUGH = 96, 0.98
_PARALLAX = 0.1
"""Of the reference's size: how far outside its homography it may still show the image."""


def most_useful(overlays: Sequence[Overlay], part: Region) -> list[int]:
    """Their indices, in order."""
    return sorted(_choose(np.array([_merit(overlay, part) for overlay in overlays])))


def side_that_serves(overlays: Sequence[Overlay], size: Size, side: int) -> int:
    """`side`, halved until no tile has to leave out a close-up that it needs."""

    def serves(part: Region) -> bool:
        merits = np.array([_merit(overlay, part) for overlay in overlays])
        return bool(
            merits[_choose(merits)].max(0, initial=0).sum() >= _ENOUGH * merits.max(0).sum()
        )

    while len(overlays) > MOST_PER_TILE and side >= 2 * _SMALLEST_SIDE:
        if np.mean([serves(tile.core) for tile in tiles(size, side, 0, 1)]) > 0.9:
            break
        side = -(-side // 2)
    return side


def _shows(overlay: Overlay, points: Points) -> NDArray[np.bool_]:
    """Which points of the image the photo may show."""
    size = overlay.photo.size
    reach = Region(0, 0, *size).grown(round(_PARALLAX * min(size)))
    return reach.holds(map_points(overlay.location.homography, points))


def _merit(overlay: Overlay, part: Region) -> NDArray[np.floating[Any]]:
    """At spots all over a part of the image: the share of the points sought there that were found.

    It is less for a photo with fewer pixels than the result, and least for one without a place.
    """
    spots = part.lattice(12)
    if not overlay.is_located:
        return np.full(len(spots), 1e-5 * (len(overlay.points) + 1) / (len(overlay.tried) + 1))
    covered = _shows(overlay, spots)
    tried, found = (points[part.holds(points)] for points in (overlay.tried, overlay.points))
    if covered.any():
        tried, found = tried[_shows(overlay, tried)], found[_shows(overlay, found)]
    # So many matches are no accident, whatever the homography says.
    elif len(found) > 10 + len(tried) / 10:
        covered = ~covered
    return covered * (min(overlay.location.zoom, 1) ** 2 * (len(found) + 1) / (len(tried) + 10))


def _choose(merits: NDArray[np.float64]) -> list[int]:
    """One by one, the rows that add most where the others leave gaps."""
    chosen: list[int] = []
    left, best = merits.copy(), np.zeros(merits.shape[1])
    while len(chosen) < MOST_PER_TILE and left.any():
        chosen.append(row := int(np.maximum(left - best, left / 50).sum(1).argmax()))
        best, left[row] = np.maximum(best, left[row]), 0
    return chosen
