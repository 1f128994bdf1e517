"""Cutting placed references to what their tiles need, and stacking them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rebair_sdk.matching.planes import PlaneFit
from rebair_sdk.ops.homographies import Homography, map_points, resizing, translation
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.references.storage import Reference, ViewFormat

_SEARCHED_PIXELS = (500_000, 1_000_000)
"""A reference without a place may be searched whole, so its area has to be bounded."""
_WHOLE_VIEW_PIXELS, _WINDOW_PIXELS, _WINDOW_MARGIN = 1_500_000, 3_000_000, 96
_MOST_ZOOM, _ZOOM = 1.35, 1.15
"""A larger reference is reduced to this. Sampling a little sparsely loses less than blurring."""
_SIZE_MULTIPLE = 64
"""Batches then come in few shapes, each of which a GPU has to plan for."""


class ReferenceCrop(NamedTuple):
    """The part of a photo that a tile is to be matched in."""

    photo: Reference
    level: float
    """Its area is halved this many times."""
    window: Region | None
    """None for all of it."""
    homography: Homography
    """From the tile to the window, before that is reduced."""
    is_located: bool

    @property
    def pixels(self) -> float:
        return math.prod((self.window or self.photo).size) / 2**self.level


def place(
    photo: Reference, location: PlaneFit, tile: Region, is_part: bool
) -> ReferenceCrop | None:
    """At about the image's own scale if it is larger. None if the tile lies off the photo."""
    # In steps of a half, so that one view serves many images.
    level = round(4 * math.log2(location.zoom / _ZOOM)) / 2 if location.zoom > _MOST_ZOOM else 0
    homography, window = location.homography @ translation(tile.left, tile.top), None
    if is_part or math.prod(photo.size) / 2**level > _WHOLE_VIEW_PIXELS:
        around = map_points(location.homography, tile.grown(_WINDOW_MARGIN).lattice(16))
        if not (window := Region(0, 0, *photo.size).about(around)):
            return None
        level = max(level, _level_for(window.size, _WINDOW_PIXELS))
        homography = translation(-window.left, -window.top) @ homography
    return ReferenceCrop(photo, level, window, homography, True)


def place_by_guess(photo: Reference, location: PlaneFit, size: Size) -> ReferenceCrop:
    """All of a photo whose place is not known, for a whole image of `size`."""
    level = _level_for(photo.size, np.clip(math.prod(size), *_SEARCHED_PIXELS))
    return ReferenceCrop(photo, level, None, location.homography, False)


class ViewBatch(NamedTuple):
    batch: ReferenceBatch
    to_views: list[Homography]
    """From each crop's window to its pixels in the batch."""
    hints: dict[str, Any]
    """Fields of `PairBatch`."""


def stack_views(crops: Sequence[Sequence[ReferenceCrop]], view_format: ViewFormat) -> ViewBatch:
    """`crops` has a list for each image."""
    owners = [owner for owner, own in enumerate(crops) for _ in own]
    flat = [crop for own in crops for crop in own]
    views = [one.photo.view(one.level, view_format, one.window) for one in flat]
    to_views = [
        resizing((one.window or one.photo).size, size_of(view.image))
        for one, view in zip(flat, views, strict=True)
    ]
    homographies = [step @ one.homography for step, one in zip(to_views, flat, strict=True)]
    batch = ReferenceBatch.stack([v.image for v in views], homographies, owners, _SIZE_MULTIPLE)
    hints = {"located": [one.is_located for one in flat], "caches": [v.cache for v in views]}
    return ViewBatch(batch, to_views, hints)


def _level_for(size: Size, pixels: float) -> int:
    return max(math.ceil(math.log2(math.prod(size) / pixels)), 0)
