"""Finding each tile in its references, from coarse to fine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.choice import MOST_PER_TILE, most_useful
from rebair_sdk.matching.geometry import Homography, Points, map_points, resizing, translation
from rebair_sdk.matching.localization import Overlay
from rebair_sdk.matching.matcher import Matcher, PairBatch
from rebair_sdk.matching.planes import Location, plausible
from rebair_sdk.matching.ransac import fit_homographies
from rebair_sdk.ops import pixel_grid
from rebair_sdk.photos import Look
from rebair_sdk.pixels import Size, resize, scaled, size_of, to_grey, to_rgb
from rebair_sdk.tiling import Region, Tile
from rebair_sdk.views import Placement, place, place_by_guess, stack_views

_COARSE_PIXELS, _COARSE_SPACING, _COARSE_CONFIDENCE = 300_000, 8, 0.5
_COARSE_PAIRS_AT_ONCE = 8
_LEAST_CONTRAST = 0.01
"""A blank area fits anywhere."""
_WITHIN_REACH, _TOLERANCE = 48, 16
"""In pixels: what a matcher can make up for, and how near a further plane's matches lie to it."""
_FEWEST_MATCHES, _LEAST_SHARE = 8, 0.03
"""What a plane has to add on a tile to be worth a match of its own."""
_FEWEST_IF_LOCATED = 2
_OWN_PLANE_PREFERENCE = 0.8
"""A reference keeps its own plane while that explains this share of what the best one does."""
_MOST_PLANES = 2


class PlacedTile(NamedTuple):
    image: int
    tile: Tile
    references: list[int]
    """For each placement, which of the image's overlays it is of."""
    placements: list[Placement]


@torch.no_grad()
def match_coarsely(
    matcher: Matcher, restored: Tensor, overlays: Sequence[Overlay], look: Look
) -> None:
    """Add dense matches to the overlays of a large 1 x C x H x W image, to place its tiles by.

    They are found at a size where parallax is within a matcher's reach.
    """
    size = size_of(restored)
    small = scaled(size, min(math.sqrt(_COARSE_PIXELS / math.prod(size)), 0.5))
    image, to_image = to_rgb(resize(restored, small)), resizing(small, size)
    step = slice(_COARSE_SPACING // 2, None, _COARSE_SPACING)
    grey = to_grey(image)
    contrast = (F.max_pool2d(grey, 2 * _COARSE_SPACING + 1, 1, _COARSE_SPACING) - grey)[
        ..., step, step
    ]
    tried = map_points(to_image, pixel_grid(small)[0, :, step, step].flatten(1).T.numpy())
    placed = [(overlay, _place_small(overlay, to_image, small)) for overlay in overlays]
    usable = [(overlay, placement) for overlay, placement in placed if placement]
    for start in range(0, len(usable), _COARSE_PAIRS_AT_ONCE):
        chunk = usable[start : start + _COARSE_PAIRS_AT_ONCE]
        views = stack_views([[placement for _, placement in chunk]], look)
        pairs = PairBatch(image, views.batch, image, image, image.new_full((1,), 2), **views.hints)
        match = matcher.checked_match(pairs)
        sure = (match.confidence[..., step, step] > _COARSE_CONFIDENCE) & (
            contrast > _LEAST_CONTRAST
        )
        table = torch.cat([match.points()[..., step, step], sure], 1).flatten(2).mT.cpu().numpy()
        for (overlay, placement), to_view, rows in zip(chunk, views.to_views, table, strict=True):
            found, (top, left, *_) = rows[:, 2] > 0, placement.window or (0, 0)
            matches = map_points(translation(left, top) @ np.linalg.inv(to_view), rows[found, :2])
            overlay.tried = np.concatenate([overlay.tried, tried])
            overlay.points = np.concatenate([overlay.points, tried[found]])
            overlay.matches = np.concatenate([overlay.matches, matches])


def _place_small(overlay: Overlay, to_image: Homography, small: Size) -> Placement | None:
    location = Location(
        overlay.location.homography @ to_image, overlay.location.zoom * to_image[0, 0]
    )
    placement = place(overlay.photo, location, Region(0, 0, *small), is_part=False)
    return placement and placement._replace(is_located=overlay.is_located)


@dataclass
class _Planes:
    """The planes of one reference on one tile."""

    overlay: Overlay
    points: Points
    """Those on the tile that have a match."""
    laid_over: Points
    """Their matches, brought back by the reference's own homography."""
    corrections: list[Homography] = field(default_factory=lambda: [np.eye(3)])

    @classmethod
    def on(cls, region: Region, overlay: Overlay) -> "_Planes":
        on_tile, back = region.holds(overlay.points), np.linalg.inv(overlay.location.homography)
        return cls(overlay, overlay.points[on_tile], map_points(back, overlay.matches[on_tile]))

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

    def locations(self, is_part: bool) -> Iterator[Location]:
        """The best first. On a part of the image there is none, unless matches agree on one."""
        own, reached = self.overlay.location, self.near(_WITHIN_REACH)
        needed = is_part * (_FEWEST_IF_LOCATED if self.overlay.is_located else _FEWEST_MATCHES)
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
                yield location


def place_tiles(
    work: Sequence[tuple[int, Tile]], overlays: Sequence[Sequence[Overlay]], size: Size
) -> list[PlacedTile]:
    """For tiles of numbered images of `size`. One that no reference can help is left out."""
    whole, candidates = Region(0, 0, *size), []
    for image, tile in work:
        own = overlays[image]
        indices = most_useful(own, tile.core) if len(own) > MOST_PER_TILE else range(len(own))
        candidates.append({index: _Planes.on(tile.region, own[index]) for index in indices})
    _find_further_planes([planes for each in candidates for planes in each.values()])
    placed = [_place_tile(*job, each, whole) for job, each in zip(work, candidates, strict=True)]
    return [one for one in placed if one.placements]


def _find_further_planes(pending: Sequence[_Planes]) -> None:
    for _ in range(_MOST_PLANES):
        left = [(planes, planes.unexplained()) for planes in pending]
        left = [(planes, rest) for planes, rest in left if len(rest[0]) >= planes.enough]
        pending = [planes for planes, _ in left]
        fits = fit_homographies([rest for _, rest in left], _TOLERANCE, perspective=False)
        for planes, fit in zip(pending, fits, strict=True):
            planes.corrections.append(fit)


def _place_tile(
    image: int, tile: Tile, candidates: dict[int, _Planes], whole: Region
) -> PlacedTile:
    ranked: list[tuple[int, int, Placement]] = []
    for index, planes in candidates.items():
        overlay, is_part = planes.overlay, tile.region != whole
        for rank, location in zip(range(_MOST_PLANES), planes.locations(is_part), strict=False):
            is_guess = location is overlay.location and not overlay.is_located
            if is_guess and not is_part:
                ranked.append((rank, index, place_by_guess(overlay.photo, location, whole.size)))
            elif placement := place(overlay.photo, location, tile.region, is_part):
                ranked.append((rank, index, placement))
    # Second planes get the room that the references leave.
    kept = sorted(ranked, key=lambda entry: entry[0])[:MOST_PER_TILE]
    return PlacedTile(image, tile, [entry[1] for entry in kept], [entry[2] for entry in kept])
