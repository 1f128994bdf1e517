"""A batch of images through the network: tiles and references at once, as many as fit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Encoding
from rebair_sdk.inference.backbone_features import BackboneFeatures
from rebair_sdk.inference.coverage import USAGE_CELL, add_coverage
from rebair_sdk.inference.network import Network
from rebair_sdk.inference.network_runner import RunNetwork
from rebair_sdk.inference.tracking import Track
from rebair_sdk.matching.localization import Localization, locate
from rebair_sdk.ops.colour import to_bytes, to_rgb, with_channels
from rebair_sdk.ops.resizing import downsample_bicubic, resize
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import (
    Region,
    add_blended,
    equal_tiles,
    in_tiles_that_fit,
    report_progress,
    resized_part,
)
from rebair_sdk.references.coarse_matching import match_coarsely
from rebair_sdk.references.cropping import stack_views
from rebair_sdk.references.placement import PlacedTile, place_tiles
from rebair_sdk.references.selection import side_that_serves
from rebair_sdk.references.storage import Reference, ViewFormat
from rebair_sdk.utils.devices import computing_in
from rebair_sdk.utils.validation import check_finite, is_finite

TILE_SIDE = 768
"""An image up to this size is one tile, which spares it the halos and the coarse matching."""
PART_SIDE = 448
"""A larger one has smaller tiles: each needs fewer references, and a CPU reuses their memory."""
TILE_FEATHER = 6
"""Neighbouring tiles fade into each other over this many pixels each side of their join."""

_PIXELS_AT_ONCE = {"parts": 1_000_000, "images": 3_600_000, "cuda": 12_000_000}
"""Of tiles, counted once for each reference: it bounds the memory. The first two are a CPU's."""
_GPU_BYTES_PER_PIXEL = 2000
"""A pixel takes a quarter of this, which leaves the rest of the card to others."""


class PipelineOutput(NamedTuple):
    restored: Tensor
    """N x C x H x W: the backbone's."""
    image: Tensor
    usage: Tensor
    """R x H/4 x W/4 in 0..255, on the CPU. It is kept for single images, if asked for."""
    located: frozenset[int] = frozenset()
    """The references whose place in that image was found."""
    coverage: Tensor | None = None
    """N x 1 x H/4 x W/4 in 0..1: where any reference that is in use reaches."""
    recovered: Tensor | None = None
    """The part of `image` that undoing a blur brought out of the input. For single images."""


def unrefined(restored: Tensor, references: int) -> PipelineOutput:
    cells = (-(-n // USAGE_CELL) for n in size_of(restored))
    return PipelineOutput(restored, restored, torch.zeros(references, *cells, dtype=torch.uint8))


class Pipeline(NamedTuple):
    backbone: Backbone
    network: Network
    images: Tensor
    """N x C x h x w in 0..1."""
    size: Size
    """Of the results."""
    view_format: ViewFormat
    track: Track | None = None
    """For the frames of a video."""

    @property
    def scale(self) -> float:
        return math.sqrt(math.prod(self.size) / math.prod(size_of(self.images)))

    def run(
        self,
        run_network: RunNetwork,
        photos: Sequence[Sequence[Reference]],
        keeps_usage: bool,
    ) -> PipelineOutput:
        """`photos` has a list for each image. `run_network` calls the network."""
        side = max(self.size) if max(self.size) <= TILE_SIDE else min(PART_SIDE, TILE_SIDE)
        if self.network.addon.feature_channels:
            fitting = self.backbone.tile_side(self.images, self.size)
            if fitting < max(size_of(self.images)):
                side = min(side, round(fitting * self.scale))
        work = partial(self._run, run_network, photos, keeps_usage, side)
        return in_tiles_that_fit(work, side)

    def place(
        self, restored: Tensor, photos: Sequence[Sequence[Reference]], side: int | None = None
    ) -> tuple[list[PlacedTile], list[list[Localization[Reference]]]]:
        """Tiles of about `side` at most, or whole images, with their references placed."""
        matcher, work = self.network.stage_matchers[0], []
        assert matcher
        halo = max(stage.halo for stage in self.network.addon.config.stages)
        multiple = math.lcm(USAGE_CELL, self.network.addon.stride(self.scale))
        with torch.no_grad(), computing_in(self.network.precision, restored.device):
            localizations = locate(matcher.search, self.images.detach(), restored.detach(), photos)
            for image, own in enumerate(localizations):
                fitting = side_that_serves(own, self.size, side) if side else max(self.size)
                tiles = equal_tiles(self.size, fitting, halo, multiple) if own else []
                if len(tiles) > 1:
                    match_coarsely(matcher, restored[image, None], own, self.view_format)
                work += [(image, tile) for tile in tiles]
        return place_tiles(work, localizations, self.size), localizations

    def network_inputs(
        self, restored: Tensor, chunk: Sequence[PlacedTile]
    ) -> tuple[tuple[Tensor, ...], dict[str, Any]]:
        """The arguments of `Network.forward` for tiles of one size, and its hints."""
        is_part = chunk[0].tile.region.size != self.size
        if is_part:
            parts = [
                resized_part(self.images[p.image, None], self.size, p.tile.region) for p in chunk
            ]
            enlarged = torch.cat(parts)
        else:
            enlarged = resize(torch.cat([self.images[p.image, None] for p in chunk]), self.size)
        restored = torch.cat([p.tile.region.of(restored[p.image, None]) for p in chunk])
        views = stack_views([placed.crops for placed in chunk], self.view_format)
        pictures = to_rgb(restored).contiguous(), to_rgb(enlarged).contiguous()
        scale = restored.new_full((len(chunk),), self.scale)
        return (*pictures, scale, *views.batch), {**views.hints, "partial": is_part}

    def _run(
        self,
        run_network: RunNetwork,
        photos: Sequence[Sequence[Reference]],
        keeps_usage: bool,
        first_side: int,
        side: int,
    ) -> PipelineOutput:
        restored, encoding = self._run_backbone(side)
        check_finite(restored, f"The result of {self.backbone.name}")
        orders = [sorted(range(len(own)), key=[p.order for p in own].__getitem__) for own in photos]
        ordered = [[own[n] for n in order] for own, order in zip(photos, orders, strict=True)]
        placed, located = self.track.placed() if self.track else None, []
        if placed is None:
            placed, localizations = self.place(restored, ordered, side)
            located = [n for n, o in zip(orders[0], localizations[0], strict=True) if o.is_located]
            if self.track:
                self.track.keep(placed)
        output = restored.clone(memory_format=torch.contiguous_format)
        usage, done = unrefined(restored, len(photos[0]) * keeps_usage).usage, 0
        coverage = restored.new_zeros(len(restored), 1, *usage.shape[1:])
        for chunk in _chunks(placed, self._pixels_at_once() * (side / first_side) ** 2):
            report_progress("references", done, len(placed))
            done += len(chunk)
            inputs, hints = self.network_inputs(restored, chunk)
            if self.network.addon.feature_channels:
                is_all = len(chunk) == len(restored) and not hints["partial"]
                known = encoding if is_all else None
                hints["feature_paths"] = BackboneFeatures(
                    self.backbone, known or self._encode(chunk), size_of(inputs[0])
                )
            run = partial(self.track.run, chunk) if self.track else run_network
            refined, shares = run(*inputs, **hints)
            if self.network.precision != "fp32" and not is_finite(refined):
                refined, shares = self.network(*inputs, **hints, precision="fp32")
            changes = with_channels(refined - inputs[0], restored.shape[1])
            for index, one in enumerate(chunk):
                add_blended(output[one.image, None], changes[index, None], one.tile, TILE_FEATHER)
            add_coverage(coverage, shares.detach(), inputs[-1], [(p.image, p.tile) for p in chunk])
            if keeps_usage:
                _add_usage(usage, shares.detach(), chunk, orders[0])
        return PipelineOutput(restored, output, usage, frozenset(located), coverage)

    def _run_backbone(self, side: int) -> tuple[Tensor, Encoding | None]:
        """With the features, if the add-on needs those of the whole images."""
        backbone, images, size, encoding = self.backbone, self.images, self.size, None
        if self.network.addon.feature_channels and max(size) <= side:
            encoding = backbone.encode(with_channels(images, backbone.spec.channels), size)
            # Decoding saves a second run of the backbone, if it was given the images as they are.
            if images.shape[1] == backbone.spec.channels:
                return resize(backbone.decode(*encoding), size), encoding
        return backbone.at_size(images, size), encoding

    def _encode(self, chunk: Sequence[PlacedTile]) -> Encoding:
        own = size_of(self.images)
        parts = [
            p.tile.region.rescaled(self.size, own).of(self.images[p.image, None]) for p in chunk
        ]
        # At a fractional scale, equal tiles round to inputs that differ by a pixel.
        images = torch.cat([resize(part, size_of(parts[0])) for part in parts])
        channels = self.backbone.spec.channels
        return self.backbone.encode(with_channels(images, channels), chunk[0].tile.region.size)

    def _pixels_at_once(self) -> float:
        device = self.images.device
        pixels = _PIXELS_AT_ONCE["images" if max(self.size) <= TILE_SIDE else "parts"]
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            pixels = min(memory // _GPU_BYTES_PER_PIXEL, _PIXELS_AT_ONCE["cuda"])
        return pixels / self.network.addon.relative_memory


def _chunks(placed: Sequence[PlacedTile], most_pixels: float) -> Iterator[list[PlacedTile]]:
    """Tiles of one size, as many at a time as fit."""
    by_size = defaultdict(list)
    for one in placed:
        by_size[one.tile.region.size].append(one)
    for size, tiles in by_size.items():
        chunk: list[PlacedTile] = []
        pairs = 0
        for one in tiles:
            pairs += len(one.crops)
            if chunk and pairs * math.prod(size) > most_pixels:
                yield chunk
                chunk, pairs = [], len(one.crops)
            chunk.append(one)
        yield chunk


def _add_usage(
    usage: Tensor, shares: Tensor, chunk: Sequence[PlacedTile], order: Sequence[int]
) -> None:
    """A reference that was placed twice gets the sum."""
    rows = iter(to_bytes(downsample_bicubic(shares, USAGE_CELL))[:, 0].cpu())
    for one in chunk:
        core, region = (Region(*(-(-n // USAGE_CELL) for n in part)) for part in one.tile)
        for index in one.references:
            cells = core.of(usage[order[index]])
            cells += core.within(region).of(next(rows)).minimum(255 - cells)
