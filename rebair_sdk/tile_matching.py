"""Matching placed references to one tile, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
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
    cell: int | None = None
    """If not the usual size."""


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
        self._matchers, self._placements, self._precision = matchers, placements, precision
        self._second_tries, self._restored = second_tries, draft.restored.detach()
        self._hint = Hint(
            cell_size(draft.scale),
            partial=partial,
            restored=self._restored,
            observed=draft.enlarged.detach(),
        )
        self._previous: list[Match | None] = [None] * len(placements)

    @torch.no_grad()
    def __call__(self, stage: int, image: Tensor) -> list[Source]:
        matcher, earlier = self._matchers[stage], self._previous

        @cache
        def at_size(cell: int) -> tuple[Any, Hint]:
            hint = replace(self._hint, scale=cell, cells=reduce(self._restored, cell))
            return matcher.prepare_image(image, cell), hint

        def match(slot: int, placement: Placement, cell: int | None = None) -> Match:
            prepared, hint = at_size(cell or self._hint.scale)
            previous = earlier[slot] if placement.view is self._placements[slot].view else None
            hint = replace(hint, homography=placement.homography, previous=previous)
            return checked_match(matcher, image, prepared, placement.view, hint)

        def source(placement: Placement, found: Match, repeats: int | None = None) -> Source:
            return Source(placement.view.image, found.points(), found.confidence, repeats=repeats)

        with computing_in(self._precision, image.device):
            matches = [match(*numbered) for numbered in enumerate(self._placements)]
            tries = self._second_tries if matcher.tries_again else ()
            again = [source(one.placement, match(*one), one.slot) for one in tries]
        self._previous = list(matches)
        return [*map(source, self._placements, matches), *again]


def checked_match(matcher: Matcher, image: Tensor, prepared: Any, view: View, hint: Hint) -> Match:
    match = matcher.match(prepared, view.prepared_by(matcher, hint.scale), hint)
    found = tuple(tuple(part.shape) for part in match)
    due = (1, 2, *size_of(image)), (1, 1, *size_of(image))
    if found != due:
        name = type(matcher).__name__
        raise RebairError(f"{name} returned a flow and a confidence of {found}, not {due}.")
    return match.within(size_of(view.image))
