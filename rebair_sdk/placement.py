"""Finding each tile in its references, from coarse to fine."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.choice import MOST_PER_TILE, Overlay, most_useful, side_that_serves
from rebair_sdk.matching.geometry import map_points, resizing, translation
from rebair_sdk.matching.keypoints import Pairs, find_keypoints
from rebair_sdk.matching.locate import Location, fit_part
from rebair_sdk.matching.matcher import Hint, Matcher
from rebair_sdk.photos import Look, Photo
from rebair_sdk.pixels import resize, scaled, size_of, to_grey, to_rgb
from rebair_sdk.precision import Precision, computing_in
from rebair_sdk.tile_matching import Placement, SecondTry, checked_match
from rebair_sdk.tiling import Region

# A reference that keypoints could not place is searched whole, so its area has to be bounded.
_SEARCHED_PIXELS = (500_000, 1_000_000)
_COARSE_PIXELS, _COARSE_SPACING, _COARSE_CONFIDENCE = 300_000, 6, 0.4
_WHOLE_VIEW_PIXELS, _WINDOW_PIXELS, _WINDOW_MARGIN = 1_500_000, 3_000_000, 96
_ENOUGH_MATCHES = 5
_MUCH_REPAIR = 6 / 255


class _Plane(NamedTuple):
    pairs: int
    """How many of its keypoints are on the tile."""
    slot: int
    location: Location


class Survey:
    """Where `photos` lie on `restored`, the backbone's output for `image`. Both are whole."""

    def __init__(
        self,
        photos: Sequence[Photo],
        image: Tensor,
        restored: Tensor,
        look: Look,
        matcher: Matcher,
        precision: Precision,
    ) -> None:
        self.look, self.matcher, self.precision = look, matcher, precision
        self.whole, self._guide = Region(0, 0, *size_of(restored)), _guide(image, restored)
        keypoints = find_keypoints(self._guide, self.whole.size)
        self._all_pairs: dict[Overlay, Pairs] = {}
        self._overlays = [Overlay(photo, keypoints) for photo in photos]
        self.located = [index for index, overlay in enumerate(self._overlays) if overlay.location]

    def tile_side(self, most: int) -> int:
        return side_that_serves(self._overlays, self.whole.size, most)

    def placements(self, core: Region, tile: Region) -> dict[int, Placement]:
        """Of the photos that are of use to a tile or the whole image, by their index, in order."""
        indices: Sequence[int] = range(len(self._overlays))
        if tile != self.whole or len(indices) > MOST_PER_TILE:
            indices = most_useful(self._overlays, core)
        if tile == self.whole:
            return {index: self.place_whole(index) for index in indices}
        found = {index: self._place_tile(self._overlays[index], tile) for index in indices}
        return {index: placement for index, placement in found.items() if placement}

    def second_tries(
        self, placed: Mapping[int, Placement], tile: Region, cell: int
    ) -> list[SecondTry]:
        """Other ways to match the placed references. They err differently, and the add-on chooses.

        One homography distorts the scene's other planes past matching. Larger cells see through
        damage, and smaller ones follow relief.
        """
        overlays = [self._overlays[index] for index in placed]
        sharpness = [placement.view.sharpness for placement in placed.values()]
        sharpest = max((s for s, o in zip(sharpness, overlays, strict=True) if o.planes), default=0)
        planes = [
            _Plane(int(tile.holds(pairs.points).sum()), slot, location)
            for slot, overlay in enumerate(overlays)
            for location, pairs in overlay.planes
            if sharpness[slot] >= sharpest / 2
        ]
        planes.sort(key=lambda plane: -plane.pairs)
        if not planes or (best := list(placed.values())[planes[0].slot]).homography is None:
            return []
        others = (
            SecondTry(slot, placement)
            for pairs, slot, location in planes
            if pairs
            and location is not overlays[slot].location
            and (placement := self._view(overlays[slot].photo, location, tile))
        )
        slot, shifted = (
            planes[0].slot,
            best._replace(homography=best.homography @ translation(3, -5)),
        )
        first, coarser = next(others, SecondTry(slot, shifted)), SecondTry(slot, best, cell + 1)
        finer = [SecondTry(slot, best, cell - 1)] if cell > 2 else []
        # Several views already give the add-on a choice.
        count = max(_ENOUGH_MATCHES - len({plane.slot for plane in planes}), 1)
        return list(islice(chain([first, coarser], others, finer), count))

    def place_whole(self, index: int) -> Placement:
        photo, location = self._overlays[index].photo, self._overlays[index].location
        if location and (placement := self._view(photo, location, self.whole)):
            return placement
        allowed = np.clip(math.prod(self.whole.size), *_SEARCHED_PIXELS)
        return Placement(photo.view(_level_for(photo.size, allowed), self.look), None)

    def _place_tile(self, overlay: Overlay, tile: Region) -> Placement | None:
        if overlay not in self._all_pairs:
            both = zip(overlay.pairs, self._match_coarsely(overlay), strict=True)
            self._all_pairs[overlay] = Pairs._make(map(np.concatenate, both))
        pairs = self._all_pairs[overlay]
        location = fit_part(pairs.where(tile.holds(pairs.points)), overlay.location)
        return self._view(overlay.photo, location, tile) if location else None

    def _view(self, photo: Photo, location: Location, tile: Region) -> Placement | None:
        """At about the image's own scale if it is larger, and only the part that is needed."""
        # Rounded mostly down: sampling a little too sparsely loses less than blurring does.
        level = max(math.floor(2 * math.log2(location.zoom) + 0.25), 0)
        homography, window = location.homography @ translation(tile.left, tile.top), None
        if math.prod(photo.size) / 2**level > _WHOLE_VIEW_PIXELS:
            around = map_points(location.homography, tile.grown(_WINDOW_MARGIN).lattice(16))
            if not (window := Region(0, 0, *photo.size).about(around)):
                return None
            level = max(level, _level_for(window.size, _WINDOW_PIXELS))
            homography = translation(-window.left, -window.top) @ homography
        view = photo.view(level, self.look, window)
        return Placement(view, resizing((window or photo).size, size_of(view.image)) @ homography)

    @torch.no_grad()
    def _match_coarsely(self, overlay: Overlay) -> Pairs:
        """At a size where parallax is within a matcher's reach."""
        photo, location, part = overlay.photo, overlay.location, overlay.footprint(self.whole)
        shrink = math.sqrt(_COARSE_PIXELS / math.prod(part.size)) if part else 1
        if not part or (location and shrink > 0.7):
            return overlay.pairs.where(slice(0))
        cut = part.rescaled(self.whole.size, size_of(self._guide))
        image = to_rgb(resize(cut.of(self._guide), scaled(part.size, min(shrink, 1))))
        to_guide = translation(cut.left, cut.top) @ resizing(size_of(image), cut.size)
        to_image = resizing(size_of(self._guide), self.whole.size) @ to_guide
        level = _level_for(photo.size, _COARSE_PIXELS)
        if location:
            level = max(
                round(2 * math.log2(location.zoom / shrink)), _level_for(photo.size, _WINDOW_PIXELS)
            )
        view = photo.view(level, self.look)
        to_view = resizing(photo.size, size_of(view.image))
        hint = Hint(2, to_view @ location.homography @ to_image if location else None)
        with computing_in(self.precision, image.device):
            match = checked_match(
                self.matcher, image, self.matcher.prepare_image(image, 2), view, hint
            )
        # A blank area fits anywhere.
        contrast = (F.max_pool2d(image, 5, 1, 2) - image).mean(1)[0]
        step = slice(None, None, _COARSE_SPACING)
        good = ((match.confidence[0, 0] > _COARSE_CONFIDENCE) & (contrast > 0.01))[step, step]
        ends = (match.points() - match.flow, match.points())
        here, there = (end[0, :, step, step][:, good].T.cpu().numpy() for end in ends)
        there = map_points(np.linalg.inv(to_view), there)
        return Pairs(map_points(to_image, here), there, np.ones(len(here), complex))


def _guide(image: Tensor, restored: Tensor) -> Tensor:
    """The picture to place references on: the input, unless the backbone had much to repair.

    The least change to it can tip the choice of planes. The backbone's output changes that much
    with its precision and its tiles.
    """
    repair = to_grey(resize(restored, size_of(image))) - to_grey(image)
    return restored if repair.square().mean() > _MUCH_REPAIR**2 else image


def _level_for(size: tuple[int, int], pixels: float) -> int:
    return max(math.ceil(math.log2(math.prod(size) / pixels)), 0)
