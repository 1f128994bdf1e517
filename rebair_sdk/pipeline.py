"""One image through the add-on, a tile at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Encoding
from rebair_sdk.checks import check_finite, is_finite
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.photos import Look, Photo
from rebair_sdk.pixels import Size, reduce, resize, size_of, to_bytes, to_rgb, with_channels
from rebair_sdk.placement import Survey
from rebair_sdk.precision import Precision
from rebair_sdk.refiner.addon import Addon, Refined
from rebair_sdk.refiner.draft import Draft, FeatureTap, cell_size
from rebair_sdk.tile_matching import Placement, SecondTry, TileMatching
from rebair_sdk.tiling import Region, add_blended, in_tiles_that_fit, resized_part, tiles

TILE_SIDE, TILE_HALO = 768, 48
USAGE_CELL = 4
"""Usage maps have one value for this many pixels each way, to stay small for many references."""


class Outcome(NamedTuple):
    restored: Tensor
    """1 x C x H x W: the backbone's."""
    image: Tensor
    usage: Tensor
    """R x H/4 x W/4 in 0..255, on the CPU."""
    located: frozenset[int] = frozenset()
    """The references that keypoints found in the image."""


def unrefined(restored: Tensor, references: int) -> Outcome:
    cells = (-(-n // USAGE_CELL) for n in size_of(restored))
    return Outcome(restored, restored, torch.zeros(references, *cells, dtype=torch.uint8))


class Pipeline(NamedTuple):
    backbone: Backbone
    addon: Addon
    matchers: Sequence[Matcher]
    precision: Precision
    strength: float
    image: Tensor
    """1 x C x h x w in 0..1."""
    size: Size
    """Of the result."""

    @property
    def scale(self) -> float:
        return math.sqrt(math.prod(self.size) / math.prod(size_of(self.image)))

    def run(self, photos: Sequence[Photo], look: Look, restored: Tensor | None) -> Outcome:
        """`restored` is the backbone's output, if it is already known."""
        side = min(TILE_SIDE, max(self.size))
        if self.addon.feature_channels:
            fitting = self.backbone.tile_side(self.image, self.size)
            if fitting < max(size_of(self.image)):
                side = min(side, round(fitting * self.scale))
        return in_tiles_that_fit(partial(self._run, photos, look, restored), side)

    def _run(
        self, photos: Sequence[Photo], look: Look, restored: Tensor | None, side: int
    ) -> Outcome:
        backbone, image, size, scale = self.backbone, self.image, self.size, self.scale
        encoding = None
        if self.addon.feature_channels and max(size) <= side:
            encoding = self._encode(Region(0, 0, *size))
            # Decoding saves a second run of the backbone, if it was given the image as it is.
            if restored is None and image.shape[1] == backbone.spec.channels:
                restored = resize(backbone.decode(*encoding), size)
        restored = resize(backbone(image, size), size) if restored is None else restored
        check_finite(restored, f"The result of {backbone.name}")
        # A fixed order makes the result independent of the caller's, to the last bit.
        order = sorted(range(len(photos)), key=lambda index: photos[index].digest)
        ordered = [photos[index] for index in order]
        survey = Survey(
            ordered, image.detach(), restored.detach(), look, self.matchers[0], self.precision
        )
        output = restored.clone(memory_format=torch.contiguous_format)
        usage = unrefined(restored, len(photos)).usage

        strides = (stage.stride for stage in self.addon.config.stages)
        multiple = math.lcm(cell_size(scale), USAGE_CELL, *strides)
        for tile in tiles(size, survey.tile_side(side), TILE_HALO, multiple, "references"):
            core, region = tile
            if not (placements := survey.placements(core, region)):
                continue
            tap = None
            if self.addon.feature_channels:
                known = encoding if region.size == size else None
                tap = FeatureTap(backbone, known or self._encode(region), region.size)
            enlarged = resized_part(image, size, region)
            draft = Draft(to_rgb(region.of(restored)), to_rgb(enlarged), scale, tap)
            tries = survey.second_tries(placements, region, cell_size(scale))
            refined = self._refine(draft, list(placements.values()), tries)
            change = with_channels(refined.image - draft.restored, image.shape[1])
            add_blended(output, self.strength * change, tile, TILE_HALO // 2)
            cells = Region(*(-(-n // USAGE_CELL) for n in core))
            shares = reduce(core.within(region).of(refined.usage.detach()), USAGE_CELL)
            cells.of(usage)[[order[index] for index in placements]] = to_bytes(shares[0]).cpu()
        return Outcome(restored, output, usage, frozenset(order[n] for n in survey.located))

    def _refine(
        self, draft: Draft, placements: Sequence[Placement], tries: Sequence[SecondTry]
    ) -> Refined:
        is_part = size_of(draft.restored) != self.size
        matching = TileMatching(self.matchers, placements, draft, self.precision, tries, is_part)
        refined = self.addon(draft, matching, self.precision)
        if self.precision == "fp32" or is_finite(refined.image):
            return refined
        return self._replace(precision="fp32")._refine(draft, placements, tries)

    def _encode(self, region: Region) -> Encoding:
        part = region.rescaled(self.size, size_of(self.image)).of(self.image)
        return self.backbone.encode(with_channels(part, self.backbone.spec.channels), region.size)
