"""Where references reach, and how their detail fades out there."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.tiling import Region, Tile

USAGE_CELL = 4
"""Maps have one value for this many pixels each way, to stay small for many references."""

_LEAST_USE = 0.05
"""Of the attention on a tile. References with less, such as unrelated ones, cover nothing."""
_FADE, _NARROWEST_GAP = 7, 5
"""In cells: how far inside a reference's edge its detail is whole, and the least gap."""


def add_coverage(
    coverage: Tensor, shares: Tensor, owners: Tensor, tiles: Sequence[tuple[int, Tile]]
) -> None:
    """Write into N x 1 x H/4 x W/4 what R x 1 x h x w `shares` cover of numbered images' tiles."""
    cells = shares[..., ::USAGE_CELL, ::USAGE_CELL]
    exists = cells > 0
    use = cells.sum((2, 3), True) / (exists.sum((2, 3), True) + 1)
    reach = cells.new_zeros(len(tiles), *cells.shape[1:]).index_add_(0, owners, exists * use)
    covers = reach > _LEAST_USE * reach.amax((2, 3), True)
    for (image, tile), covered in zip(tiles, covers, strict=True):
        core, region = (Region(*(-(-n // USAGE_CELL) for n in part)) for part in tile)
        core.of(coverage[image]).copy_(core.within(region).of(covered))


def faded(coverage: Tensor) -> Tensor:
    """N x 1 x h x w, rising smoothly from 0 at the edge of what is not covered."""
    # What lies beyond the picture counts as covered, so nothing fades at its own border.
    covered = F.pad(coverage, (_FADE + _NARROWEST_GAP - 2,) * 4, value=1)
    gaps = F.max_pool2d(1 - F.max_pool2d(covered, _NARROWEST_GAP, 1), _NARROWEST_GAP, 1)
    for kernel in ((_FADE, 1), (1, _FADE)) * 2:
        gaps = F.avg_pool2d(gaps, kernel, 1)
    share = (1 - 2 * gaps).clamp_(min=0)
    return share.square() * (3 - 2 * share)
