"""Matching a large image at a small size, to learn where each of its tiles lies."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.matching.localization import Localization
from rebair_sdk.matching.matcher import Matcher, PairBatch
from rebair_sdk.matching.planes import PlaneFit
from rebair_sdk.ops import WIDE, blur, pixel_grid
from rebair_sdk.ops.colour import to_grey, to_rgb
from rebair_sdk.ops.homographies import Homography, map_points, resizing, translation
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.references.cropping import ReferenceCrop, place, stack_views
from rebair_sdk.references.storage import Reference, ViewFormat

_COARSE_PIXELS = 300_000
"""The image is reduced to this area, so that the cost is the same for any larger one."""
_LARGEST_SCALE = 0.5
"""It is at least halved, or parallax would be as far out of reach as it is on the tiles."""
_COARSE_SPACING = 8
"""In reduced pixels, between the matches that are kept. Nearer ones would add nothing new."""
_COARSE_CONFIDENCE = 0.5
"""A match is kept if it is more likely true than false."""
_COARSE_PAIRS_AT_ONCE = 8
"""Bounds the memory, whatever the number of references."""
_DETAIL_SCALE = 2
"""The matcher is told that the reduced image was enlarged this much: it is nearly sharp."""
_LEAST_CONTRAST = 0.002
"""A blank area fits anywhere."""


@torch.no_grad()
def match_coarsely(
    matcher: Matcher,
    restored: Tensor,
    localizations: Sequence[Localization[Reference]],
    view_format: ViewFormat,
) -> None:
    """Add dense matches to the localizations of a 1 x C x H x W image, to place its tiles by.

    They are found at a size where parallax is within a matcher's reach.
    """
    size = size_of(restored)
    small = scaled(size, min(math.sqrt(_COARSE_PIXELS / math.prod(size)), _LARGEST_SCALE))
    image, to_image = to_rgb(resize(restored, small)), resizing(small, size)
    step = slice(_COARSE_SPACING // 2, None, _COARSE_SPACING)
    grey = to_grey(image)
    contrast = blur((grey - blur(grey, WIDE)).abs(), WIDE)[..., step, step]
    tried = map_points(to_image, pixel_grid(small)[0, :, step, step].flatten(1).T.numpy())
    placed = [
        (localization, _place_small(localization, to_image, small))
        for localization in localizations
    ]
    usable = [(localization, crop) for localization, crop in placed if crop]
    for start in range(0, len(usable), _COARSE_PAIRS_AT_ONCE):
        chunk = usable[start : start + _COARSE_PAIRS_AT_ONCE]
        views = stack_views([[crop for _, crop in chunk]], view_format)
        scale = image.new_full((1,), _DETAIL_SCALE)
        pairs = PairBatch(image, views.batch, image, image, scale, **views.hints)
        match = matcher.checked_match(pairs)
        sure = (match.confidence[..., step, step] > _COARSE_CONFIDENCE) & (
            contrast > _LEAST_CONTRAST
        )
        table = torch.cat([match.points()[..., step, step], sure], 1).flatten(2).mT.cpu().numpy()
        for (localization, crop), to_view, rows in zip(chunk, views.to_views, table, strict=True):
            found, (top, left, *_) = rows[:, 2] > 0, crop.window or (0, 0)
            matches = map_points(translation(left, top) @ np.linalg.inv(to_view), rows[found, :2])
            localization.tried = np.concatenate([localization.tried, tried])
            localization.points = np.concatenate([localization.points, tried[found]])
            localization.matches = np.concatenate([localization.matches, matches])


def _place_small(
    localization: Localization[Reference], to_image: Homography, small: Size
) -> ReferenceCrop | None:
    location = PlaneFit(
        localization.location.homography @ to_image, localization.location.zoom * to_image[0, 0]
    )
    crop = place(localization.photo, location, Region(0, 0, *small), is_part=False)
    return crop and crop._replace(is_located=localization.is_located)
