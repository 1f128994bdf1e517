"""Placing references on an image, and matching them to one tile of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.matching.geometry import Homography, resizing, translation
from rebair_sdk.matching.locate import find_keypoints, locate
from rebair_sdk.matching.matcher import Hint, Match, Matcher
from rebair_sdk.pixels import reduce, size_of, to_rgb
from rebair_sdk.precision import Precision, computing_in
from rebair_sdk.references import Photo, View
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.refiner.draft import cell_size
from rebair_sdk.tiling import Region

# A reference that keypoints could not place is searched whole, so its area has to be bounded.
_SEARCHED_PIXELS = (500_000, 1_000_000)


class Placement(NamedTuple):
    view: View
    """The reference, at about the image's own scale if it was larger."""
    homography: Homography | None
    """From the image to the view."""


def place(photos: Sequence[Photo], restored: Tensor, grey: bool) -> list[Placement]:
    """Find each photo in `restored`, the backbone's whole 1 x C x H x W output."""
    keypoints, placements = find_keypoints(restored), []
    for photo in photos:
        location, size = locate(keypoints, photo.keypoints), size_of(photo.image)
        if location:
            # Rounded mostly down: sampling a little too sparsely loses less than blurring does.
            level = math.floor(2 * math.log2(location.zoom) + 0.25)
        else:
            allowed = np.clip(math.prod(size_of(restored)), *_SEARCHED_PIXELS)
            level = math.ceil(math.log2(math.prod(size) / allowed))
        view = photo.view(max(level, 0), grey, restored.device)
        homography = resizing(size, size_of(view.image)) @ location.homography if location else None
        placements.append(Placement(view, homography))
    return placements


class TileMatching:
    """The `FindSources` of one tile. Each stage's matcher is told what the last one found."""

    def __init__(
        self,
        matchers: Sequence[Matcher],
        placements: Sequence[Placement],
        restored: Tensor,
        tile: Region,
        scale: float,
        precision: Precision,
    ) -> None:
        self._matchers, self._placements = matchers, placements
        self._corner, self._cell = translation(tile.left, tile.top), cell_size(scale)
        self._cells = reduce(to_rgb(tile.of(restored).detach()), self._cell)
        self._precision, self._partial = precision, tile.size != size_of(restored)
        self._previous: list[Match | None] = [None] * len(placements)

    @torch.no_grad()
    def __call__(self, stage: int, image: Tensor) -> list[Source]:
        matcher, sources = self._matchers[stage], []
        with computing_in(self._precision, image.device):
            prepared = matcher.prepare_image(image, self._cell)
            for index, (view, homography) in enumerate(self._placements):
                local = None if homography is None else homography @ self._corner
                hint = Hint(self._cell, local, self._previous[index], self._cells, self._partial)
                match = matcher.match(prepared, view.prepared_by(matcher, self._cell), hint)
                _check_shapes(match, image, type(matcher).__name__)
                self._previous[index] = match = match.within(size_of(view.image))
                sources.append(Source(view.image, match.points(), match.confidence))
        return sources


def _check_shapes(match: Match, image: Tensor, matcher: str) -> None:
    found = tuple(tuple(part.shape) for part in match)
    due = (1, 2, *size_of(image)), (1, 1, *size_of(image))
    if found != due:
        raise RebairError(f"{matcher} returned a flow and a confidence of {found}, not {due}.")
