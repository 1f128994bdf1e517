"""One image through the add-on, a tile at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Encoding
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.pixels import Size, reduce, resize, size_of, to_rgb, with_channels
from rebair_sdk.placement import TileMatching, place
from rebair_sdk.precision import Precision
from rebair_sdk.references import Photo
from rebair_sdk.refiner.addon import Addon, Refined
from rebair_sdk.refiner.draft import Draft, FeatureTap, cell_size
from rebair_sdk.tiling import Region, tiles

TILE_SIDE, TILE_HALO = 768, 48
USAGE_CELL = 4
"""Usage maps have one value for this many pixels each way, to stay small for many references."""


def refine(
    backbone: Backbone,
    addon: Addon,
    matchers: Sequence[Matcher],
    precision: Precision,
    image: Tensor,
    photos: Sequence[Photo],
    size: Size,
    restored: Tensor | None,
    strength: float,
) -> Refined:
    """Restore 1 x C x h x w to `size`. `restored` is the backbone's output, if already known."""
    scale, grey = math.sqrt(math.prod(size) / math.prod(size_of(image))), image.shape[1] == 1
    multiple = math.lcm(cell_size(scale), USAGE_CELL, *(s.stride for s in addon.config.stages))
    grid = list(tiles(size, TILE_SIDE, TILE_HALO, multiple))
    whole = Region(0, 0, *size)
    encoding = (
        _encode(backbone, image, whole, size) if addon.feature_channels and len(grid) == 1 else None
    )
    if restored is None:
        # Decoding saves a second run of the backbone, if it was given the image as it is.
        as_it_is = image.shape[1] == backbone.spec.channels
        restored = backbone.decode(*encoding) if encoding and as_it_is else backbone(image, size)
        restored = resize(restored, size)
    enlarged = resize(image, size)
    # A fixed order makes the result independent of the caller's, to the last bit.
    order = sorted(range(len(photos)), key=lambda index: photos[index].digest)
    placements = place([photos[index] for index in order], restored.detach(), grey)

    output = torch.empty_like(restored, memory_format=torch.contiguous_format)
    usage = output.new_zeros(1, len(photos), *(-(-n // USAGE_CELL) for n in size))
    for core, tile in grid:
        tap = None
        if addon.feature_channels:
            tap = FeatureTap(backbone, encoding or _encode(backbone, image, tile, size), tile.size)
        draft = Draft(to_rgb(tile.of(restored)), to_rgb(tile.of(enlarged)), scale, tap)
        refined = addon(
            draft, TileMatching(matchers, placements, restored, tile, scale, precision), precision
        )
        change = strength * core.within(tile).of(refined.image - draft.restored)
        core.of(output).copy_(core.of(restored) + with_channels(change, image.shape[1]))
        cells = Region(*(-(-n // USAGE_CELL) for n in core))
        cells.of(usage)[:, order] = reduce(core.within(tile).of(refined.usage.detach()), USAGE_CELL)
    return Refined(output, usage.clamp_(0, 1))


def _encode(backbone: Backbone, image: Tensor, tile: Region, size: Size) -> Encoding:
    part = tile.rescaled(size, size_of(image)).of(image)
    return backbone.encode(with_channels(part, backbone.spec.channels), tile.size)
