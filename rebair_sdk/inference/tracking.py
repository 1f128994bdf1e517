"""Carrying the placing and the flow of references from one frame of a video to the next."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rebair_sdk.inference.network_runner import NetworkRunner
from rebair_sdk.inference.resolution import reductions
from rebair_sdk.ops import Size, pad_to, pixel_grid, resize, sample, size_of
from rebair_sdk.ops.reference_batch import CELL
from rebair_sdk.ops.tiling import Region, Tile
from rebair_sdk.references.placement import PlacedTile
from rebair_sdk.refiner.aligner import Alignment

_ROUNDS = 2
"""Of the aligner. A carried flow is off by no more than the error of the motion."""


class Track:
    """One batch of frames: what it starts from, and what its last frame leaves for the next."""

    def __init__(self, runner: NetworkRunner) -> None:
        """For a key frame, which is placed and matched as a photo is."""
        self._runner = runner
        self._motions: Tensor | None = None
        self._placed: list[PlacedTile] = []
        self._last: dict[Tile, Alignment] = {}
        self._next: dict[Tile, Alignment] = {}
        self._uses: dict[Tile, Tensor] = {}
        self._reduction = 1
        self._last_reduced: Track | None = None
        self._reduced: Track | None = None

    def followed(self, motions: Tensor | None) -> "Track":
        """That of the next batch. Without `motions`, it is a key frame.

        They are N x 2 x H/4 x W/4, rounded up, in pixels: frame(p) = last(p + motion(p)).
        """
        track = Track(self._runner)
        if motions is not None:
            track._motions, track._placed, track._last = motions, self._placed, self._next
            track._reduction, track._last_reduced = self._reduction, self._reduced
        return track

    def reductions(self, images: Tensor) -> list[int]:
        """A key frame's holds for the frames that follow it."""
        if self._motions is None:
            (self._reduction,) = reductions(images)
        return [self._reduction] * len(images)

    def reduced(self, size: Size, small: Size) -> "Track":
        """For the first pass over blurred frames, whose results have a `small` size."""
        if self._motions is None or self._last_reduced is None:
            self._reduced = Track(self._runner)
        else:
            motions = resize(self._motions, (-(-small[0] // CELL), -(-small[1] // CELL)))
            self._reduced = self._last_reduced.followed(motions * (max(small) / max(size)))
        return self._reduced

    @property
    def use(self) -> float:
        """The attention that the last frame paid to references, summed over its pixels."""
        return float(sum(self._uses.values()))

    def placed(self) -> list[PlacedTile] | None:
        """The key frame's tiles for each frame of the batch, unless this is a key frame."""
        if self._motions is None:
            return None
        return [one._replace(image=n) for n in range(len(self._motions)) for one in self._placed]

    def keep(self, placed: list[PlacedTile]) -> None:
        """A key frame's tiles. There are new ones each time that a GPU's memory runs out."""
        self._placed, self._next, self._uses = placed, {}, {}

    def run(
        self, chunk: Sequence[PlacedTile], *inputs: Tensor, **hints: Any
    ) -> tuple[Tensor, Tensor]:
        """As `Network.forward`, for these tiles."""
        if not self._runner.network.can_follow:
            return self._runner(*inputs, **hints)
        refined = self._runner.refine(*inputs, start=self._start(chunk), **hints)
        counts, state = [len(one.crops) for one in chunk], refined.alignments[0].state
        assert state is not None
        found = (part.split(counts) for part in (refined.alignments[-1].flow, state, refined.usage))
        # Tiles come in the order of their frames, so the last frame's remain.
        for one, flow, own, shares in zip(chunk, *found, strict=True):
            self._next[one.tile] = Alignment(flow, own)
            self._uses[one.tile] = one.tile.core.within(one.tile.region).of(shares).sum()
        return refined.image, refined.usage

    def _start(self, chunk: Sequence[PlacedTile]) -> Alignment | None:
        if self._motions is None:
            return None
        flows, states, *_ = zip(*(self._last[one.tile] for one in chunk), strict=True)
        flow, state, parts = torch.cat(flows), torch.cat(states), []
        for one in chunk:
            cells = Region(*(-(-n // CELL) for n in one.tile.region))
            part = pad_to(cells.of(self._motions[one.image, None]), size_of(flow))
            parts.append(part.expand(len(one.crops), -1, -1, -1))
        motion = torch.cat(parts)
        points = pixel_grid(size_of(flow), flow.device) + motion / CELL
        # An overflow in one frame must not reach the next.
        flow, moved = (sample(p.nan_to_num(0, 0, 0), points, "bilinear") for p in (flow, state))
        moved = moved.to(state.dtype, memory_format=torch.channels_last)
        return Alignment(flow + motion, moved, most_rounds=_ROUNDS)
