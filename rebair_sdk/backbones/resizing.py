"""Resizing a picture that exists only one tile at a time."""

import torch
from torch import Tensor

from rebair_sdk.ops.resizing import cubic
from rebair_sdk.ops.sizes import Size
from rebair_sdk.ops.tiling import Region, Tile, add_blended
from rebair_sdk.utils.devices import computing_in

_PIECE = 64


def add_resized(total: Tensor, part: Tensor, tile: Tile, feather: int, whole: Size) -> None:
    """As `add_blended` into a picture of size `whole`, which is then resized to `total`.

    Resizing is linear, so the sum of the resized tiles is the resized sum.
    """
    faded, region = torch.zeros_like(part), tile.region
    add_blended(faded, part, Tile(*(each.within(region) for each in tile)), feather)
    with computing_in("fp32", part.device):
        left, faded = _resized_rows(faded, region.left, whole[1], total.shape[3])
        top, faded = _resized_rows(faded.mT, region.top, whole[0], total.shape[2])
    Region(top, left, top + faded.shape[3], left + faded.shape[2]).of(total).add_(faded.mT)


def _resized_rows(part: Tensor, start: int, old: int, new: int) -> tuple[int, Tensor]:
    """Rows of `old` pixels, black but for `part` at `start`: where they begin at `new`, and how."""
    step, end = old / new, start + part.shape[3]
    width = max(step, 1)
    reach = int(2 * width) + 1
    first, last = max(int((start - reach) / step), 0), min(int((end + reach) / step) + 1, new)
    pieces = []
    # In short pieces, since each pixel has only a few neighbours that count.
    for centres in ((torch.arange(first, last, dtype=torch.float64) + 0.5) * step - 0.5).split(
        _PIECE
    ):
        taps = torch.arange(max(int(centres[0]) - reach, 0), min(int(centres[-1]) + reach + 1, old))
        weights = cubic((taps[:, None] - centres) / width)
        weights = (weights / weights.sum(0))[(taps >= start) & (taps < end)].to(part)
        offset = max(int(taps[0]) - start, 0)
        pieces.append(part[..., offset : offset + len(weights)].contiguous() @ weights)
    return first, torch.cat(pieces, 3)
