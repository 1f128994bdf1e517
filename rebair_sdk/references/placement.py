"""Which references each tile is matched with, and by which homographies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.matching.localization import Localization
from rebair_sdk.matching.planes import PlaneFit, plausible
from rebair_sdk.matching.ransac import fit_homographies
from rebair_sdk.ops.homographies import Homography, Points, map_points
from rebair_sdk.ops.sizes import Size
from rebair_sdk.ops.tiling import Region, Tile
from rebair_sdk.references.cropping import ReferenceCrop, place, place_by_guess
from rebair_sdk.references.selection import MOST_PER_TILE, most_useful
from rebair_sdk.references.storage import Reference

_WITHIN_REACH, _TOLERANCE = 48, 16
"""In pixels: what a matcher can make up for, and how near a further plane's matches lie to it."""
_FEWEST_MATCHES, _LEAST_SHARE = 8, 0.03
"""What a plane has to add on a tile to be worth a match of its own."""
_FEWEST_IF_LOCATED = 2
"""Once a reference has a place, so few matches on a tile confirm it there."""
_OWN_PLANE_PREFERENCE = 0.8
"""A reference keeps its own plane while that explains this share of what the best one does."""
_MOST_PLANES = 2
"""Of one reference on one tile. Each costs as much as another reference."""
_SPOTS_ACROSS = 8
"""Of the lattice that tells whether a reference covers any of a tile."""
_SQUARES_ACROSS, _FEWEST_NEW_SQUARES = 10, 3
"""A tile is cut into squares. A second plane needs matches in some where no first plane has any."""


class PlacedTile(NamedTuple):
    image: int
    tile: Tile
    references: list[int]
    """For each crop, which of the image's references it is of."""
    crops: list[ReferenceCrop]


@dataclass
class _Planes:
    """The planes of one reference on one tile."""

    localization: Localization[Reference]
    points: Points
    """Those on the tile that have a match."""
    laid_over: Points
    """Their matches, brought back by the reference's own homography."""
    corrections: list[Homography] = field(default_factory=lambda: [np.eye(3)])

    @classmethod
    def on(cls, region: Region, localization: Localization[Reference]) -> "_Planes":
        on_tile, back = (
            region.holds(localization.points),
            np.linalg.inv(localization.location.homography),
        )
        return cls(
            localization,
            localization.points[on_tile],
            map_points(back, localization.matches[on_tile]),
        )

    @property
    def enough(self) -> int:
        return max(_FEWEST_MATCHES, math.ceil(_LEAST_SHARE * len(self.points)))

    def near(self, reach: float) -> NDArray[np.bool_]:
        """Planes x points."""
        moved = np.array([map_points(correction, self.points) for correction in self.corrections])
        return np.linalg.norm(moved - self.laid_over, axis=2) < reach

    def unexplained(self) -> tuple[Points, Points]:
        left = ~self.near(_WITHIN_REACH).any(0)
        return self.points[left], self.laid_over[left]

    def locations(self, is_part: bool) -> Iterator[tuple[PlaneFit, Points]]:
        """The best first, with its points. A part of the image has none unless matches agree."""
        own, reached = self.localization.location, self.near(_WITHIN_REACH)
        needed = is_part * (_FEWEST_IF_LOCATED if self.localization.is_located else _FEWEST_MATCHES)
        counts = reached.sum(1) * np.array([1] + [_OWN_PLANE_PREFERENCE] * (len(reached) - 1))
        explained = np.zeros(len(self.points), bool)
        for index in np.argsort(-counts, kind="stable"):
            if index:
                inliers = self.points[self.near(_TOLERANCE)[index] & ~explained]
                location = plausible(own.homography @ self.corrections[index], inliers, self.enough)
            else:
                location = own if (reached[0] & ~explained).sum() >= needed else None
            if location:
                explained, needed = explained | reached[index], self.enough
                yield location, self.points[reached[index]]


def place_tiles(
    work: Sequence[tuple[int, Tile]],
    localizations: Sequence[Sequence[Localization[Reference]]],
    size: Size,
) -> list[PlacedTile]:
    """For tiles of numbered images of `size`. One that no reference can help is left out."""
    whole, candidates = Region(0, 0, *size), []
    for image, tile in work:
        own = localizations[image]
        indices = most_useful(own, tile.core) if len(own) > MOST_PER_TILE else range(len(own))
        candidates.append({index: _Planes.on(tile.region, own[index]) for index in indices})
    _find_further_planes([planes for each in candidates for planes in each.values()])
    placed = [_place_tile(*job, each, whole) for job, each in zip(work, candidates, strict=True)]
    return [one for one in placed if one.crops]


def _find_further_planes(pending: Sequence[_Planes]) -> None:
    for _ in range(_MOST_PLANES):
        left = [(planes, planes.unexplained()) for planes in pending]
        left = [(planes, rest) for planes, rest in left if len(rest[0]) >= planes.enough]
        pending = [planes for planes, _ in left]
        fits = fit_homographies([rest for _, rest in left], _TOLERANCE, perspective=False)
        for planes, fit in zip(pending, fits, strict=True):
            planes.corrections.append(fit)


class _Option(NamedTuple):
    rank: int
    """Among the planes of its reference."""
    reference: int
    crop: ReferenceCrop
    squares: set[int]


def _options(region: Region, whole: Region, candidates: dict[int, _Planes]) -> Iterator[_Option]:
    is_part = region != whole
    for index, planes in candidates.items():
        localization = planes.localization
        for rank, (location, points) in enumerate(islice(planes.locations(is_part), _MOST_PLANES)):
            crop = place(localization.photo, location, region, is_part)
            if location is localization.location and not (
                is_part or (localization.is_located and crop)
            ):
                crop = place_by_guess(localization.photo, location, whole.size)
            squares = (points - region[1::-1]) * _SQUARES_ACROSS // max(region.size)
            if crop:
                yield _Option(rank, index, crop, set(squares @ [1, _SQUARES_ACROSS]))


def _place_tile(
    image: int, tile: Tile, candidates: dict[int, _Planes], whole: Region
) -> PlacedTile:
    # If there are too many, second planes give way to first ones, and mere guesses to both.
    options = sorted(
        _options(tile.region, whole, candidates),
        key=lambda o: (not o.crop.is_located, o.rank, -len(o.squares)),
    )
    covered = {square for option in options if not option.rank for square in option.squares}
    kept = [o for o in options if not o.rank or len(o.squares - covered) >= _FEWEST_NEW_SQUARES]
    kept = kept[:MOST_PER_TILE] or _best_covering(tile, candidates)
    return PlacedTile(image, tile, [o.reference for o in kept], [o.crop for o in kept])


def _best_covering(tile: Tile, candidates: dict[int, _Planes]) -> list[_Option]:
    """For a tile without matches, whose texture may be too fine to have shown in the search."""
    for index in sorted(candidates, key=lambda index: -len(candidates[index].localization.points)):
        photo, location = (
            (localization := candidates[index].localization).photo,
            localization.location,
        )
        spots = map_points(location.homography, tile.core.lattice(_SPOTS_ACROSS))
        covers = localization.is_located and Region(0, 0, *photo.size).holds(spots).any()
        if covers and (crop := place(photo, location, tile.region, is_part=True)):
            return [_Option(0, index, crop, set())]
    return []
