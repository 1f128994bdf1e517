"""Matching placed references to one tile, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.matching.geometry import Homography
from rebair_sdk.matching.matcher import Hint, Match, Matcher
from rebair_sdk.photos import View
from rebair_sdk.pixels import reduce, size_of
from rebair_sdk.precision import Precision, computing_in
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.refiner.draft import Draft, cell_size


class Placement(NamedTuple):
    view: View
    homography: Homography | None
    """From the tile to the view."""


class SecondTry(NamedTuple):
    slot: int
    """The number of the placement whose reference this places in another way."""
    placement: Placement


class TileMatching:
    """The `FindSources` of a draft. Each stage's matcher is told what the last one found."""

    def __init__(
        self,
        matchers: Sequence[Matcher],
        placements: Sequence[Placement],
        draft: Draft,
        precision: Precision,
        second_tries: Sequence[SecondTry] = (),
        partial: bool = False,
    ) -> None:
        self._second_tries = second_tries
        self._matchers, self._placements, self._precision = matchers, placements, precision
        restored, cell = draft.restored.detach(), cell_size(draft.scale)
        self._hint = Hint(
            cell,
            cells=reduce(restored, cell),
            partial=partial,
            restored=restored,
            observed=draft.enlarged.detach(),
        )
        self._previous: list[Match | None] = [None] * len(placements)

    @torch.no_grad()
    def __call__(self, stage: int, image: Tensor) -> list[Source]:
        matcher, sources, earlier = self._matchers[stage], [], list(self._previous)
        work = [*enumerate(self._placements), *(self._second_tries if matcher.takes_planes else ())]
        with computing_in(self._precision, image.device):
            prepared = matcher.prepare_image(image, self._hint.scale)
            for number, (slot, (view, homography)) in enumerate(work):
                previous = earlier[slot] if view is self._placements[slot].view else None
                hint = replace(self._hint, homography=homography, previous=previous)
                match = checked_match(matcher, image, prepared, view, hint)
                if number == slot:
                    self._previous[slot] = match
                repeats = None if number == slot else slot
                sources.append(Source(view.image, match.points(), match.confidence, False, repeats))
        return sources


def checked_match(matcher: Matcher, image: Tensor, prepared: Any, view: View, hint: Hint) -> Match:
    match = matcher.match(prepared, view.prepared_by(matcher, hint.scale), hint)
    found = tuple(tuple(part.shape) for part in match)
    due = (1, 2, *size_of(image)), (1, 1, *size_of(image))
    if found != due:
        name = type(matcher).__name__
        raise RebairError(f"{name} returned a flow and a confidence of {found}, not {due}.")
    return match.within(size_of(view.image))
