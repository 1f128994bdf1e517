"""Which of many references are of use to each tile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.localization import Localization
from rebair_sdk.ops.homographies import Points, map_points
from rebair_sdk.ops.sizes import Size
from rebair_sdk.ops.tiling import Region, tiles
from rebair_sdk.references.storage import Reference

MOST_PER_TILE = 6
"""Time and memory grow with each reference that a tile is matched with."""

_SMALLEST_SIDE = 96
"""In pixels. A smaller tile would be mostly halo."""
_ENOUGH = 0.98
"""A tile is served if the chosen references have this share of the merit of them all."""
_SERVED_SHARE = 0.9
"""Of the tiles. Halving them all is not worth it for the last few."""
_SPOTS_ACROSS = 12
"""Merit is judged on a lattice, fine enough to see a close-up of a small part of a tile."""
_UNLOCATED_WEIGHT = 1e-5
"""Ranks references without a place among themselves, and below any that has one."""
_PRIOR_MISSES = 10
"""Added to the points sought, so that a few lucky matches do not make a high share."""
_CHANCE_MATCHES, _SOUGHT_PER_CHANCE_MATCH = 10, 10
"""Chance may explain the first number of matches, and one more for each so many points sought."""
_REDUNDANCY_DIVISOR = 50
"""Merit that another reference already supplies is divided by this: it only breaks ties."""
_PARALLAX = 0.1
"""Of the reference's size: how far outside its homography it may still show the image."""


def most_useful(localizations: Sequence[Localization[Reference]], part: Region) -> list[int]:
    """Their indices, in order."""
    return sorted(_choose(np.array([_merit(localization, part) for localization in localizations])))


def side_that_serves(
    localizations: Sequence[Localization[Reference]], size: Size, side: int
) -> int:
    """`side`, halved until no tile has to leave out a close-up that it needs."""

    def serves(part: Region) -> bool:
        merits = np.array([_merit(localization, part) for localization in localizations])
        return bool(
            merits[_choose(merits)].max(0, initial=0).sum() >= _ENOUGH * merits.max(0).sum()
        )

    while len(localizations) > MOST_PER_TILE and side >= 2 * _SMALLEST_SIDE:
        if np.mean([serves(tile.core) for tile in tiles(size, side, 0, 1)]) > _SERVED_SHARE:
            break
        side = -(-side // 2)
    return side


def _shows(localization: Localization[Reference], points: Points) -> NDArray[np.bool_]:
    """Which points of the image the photo may show."""
    size = localization.photo.size
    reach = Region(0, 0, *size).grown(round(_PARALLAX * min(size)))
    return reach.holds(map_points(localization.location.homography, points))


def _merit(localization: Localization[Reference], part: Region) -> NDArray[np.floating[Any]]:
    """At spots all over a part of the image: the share of the points sought there that were found.

    It is less for a photo with fewer pixels than the result, and least for one without a place.
    """
    spots = part.lattice(_SPOTS_ACROSS)
    if not localization.is_located:
        merit = _UNLOCATED_WEIGHT * (len(localization.points) + 1) / (len(localization.tried) + 1)
        return np.full(len(spots), merit)
    covered = _shows(localization, spots)
    tried, found = (
        points[part.holds(points)] for points in (localization.tried, localization.points)
    )
    if covered.any():
        tried, found = tried[_shows(localization, tried)], found[_shows(localization, found)]
    # So many matches are no accident, whatever the homography says.
    elif len(found) > _CHANCE_MATCHES + len(tried) / _SOUGHT_PER_CHANCE_MATCH:
        covered = ~covered
    pixel_share = min(localization.location.zoom, 1) ** 2
    return covered * (pixel_share * (len(found) + 1) / (len(tried) + _PRIOR_MISSES))


def _choose(merits: NDArray[np.float64]) -> list[int]:
    """One by one, the rows that add most where the others leave gaps."""
    chosen: list[int] = []
    left, best = merits.copy(), np.zeros(merits.shape[1])
    while len(chosen) < MOST_PER_TILE and left.any():
        added = np.maximum(left - best, left / _REDUNDANCY_DIVISOR)
        chosen.append(row := int(added.sum(1).argmax()))
        best, left[row] = np.maximum(best, left[row]), 0
    return chosen
