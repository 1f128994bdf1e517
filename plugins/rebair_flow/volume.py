"""Comparing each cell of an image with the cells around it, in memory linear in their number."""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import Size, pixel_grid, sample, size_of

MARGIN = 8
"""In cells: how far a reference reaches beyond the image, and a window beyond its block."""
BLOCK = 16
"""The longest side of the blocks of cells that share one window."""


class CostVolume:
    """Scores of R x C x h x w features against features with a `MARGIN` all round.

    `distance_weight` sets the penalty for a long flow. Flows are in cells, and `flow`, `best` and
    `log_total` are R x ... x h x w.
    """

    def __init__(self, ours: Tensor, theirs: Tensor, distance_weight: Tensor) -> None:
        self._size = height, width = size_of(ours)
        self._blocks, self._block = zip(_divided(height), _divided(width), strict=True)
        window = self._block[0] + 2 * MARGIN, self._block[1] + 2 * MARGIN
        windows = self._padded(theirs).unfold(2, window[0], self._block[0])
        windows = windows.unfold(3, window[1], self._block[1]).permute(0, 2, 3, 1, 4, 5)
        prior = _log_distances(self._block, window, ours.device, -distance_weight)
        with torch.autocast(ours.device.type, enabled=False):
            scores = prior.baddbmm(self._by_block(ours), windows.flatten(4).flatten(0, 2))
        best, index = scores.max(2, keepdim=True)
        log_total = (scores - best).exp_().sum(2, keepdim=True).log_().add_(best)
        self._scores = scores.view(-1, 1, *window)
        self._centres = pixel_grid(self._block, ours.device).flatten(2).mT + MARGIN
        flow = torch.cat([index % window[1], index // window[1]], 2) - self._centres
        planes = self._as_planes(torch.cat([flow, best, log_total], 2))
        self.flow, self.best, self.log_total = planes.split([2, 1, 1], 1)

    def look_up(self, flows: Tensor) -> Tensor:
        """R x K x h x w: the scores of R x 2 x K x h x w flows, and 0 beyond the window."""
        points = (
            self._by_block(flows.flatten(1, 2)).unflatten(2, (2, -1)) + self._centres[..., None]
        )
        found = sample(self._scores, points.flatten(0, 1)[:, :, None], "bilinear", "zeros")
        return self._as_planes(found.view(*points.shape[:2], -1))

    def _padded(self, planes: Tensor) -> Tensor:
        down, right = (self._blocks[n] * self._block[n] - self._size[n] for n in (0, 1))
        return F.pad(planes, (0, right, 0, down), "replicate") if down or right else planes

    def _by_block(self, planes: Tensor) -> Tensor:
        rows, columns = self._block
        pattern = "r c (i y) (j x) -> (r i j) (y x) c"
        return rearrange(self._padded(planes), pattern, y=rows, x=columns)

    def _as_planes(self, values: Tensor) -> Tensor:
        """The way back from `_by_block`."""
        (i, j), pattern = self._blocks, "(r i j) (y x) c -> r c (i y) (j x)"
        planes = rearrange(values, pattern, i=i, j=j, y=self._block[0])
        return planes[..., : self._size[0], : self._size[1]]


def _divided(side: int) -> tuple[int, int]:
    """The number of blocks along a side, and their length."""
    if side % BLOCK == 0:  # Said outright, it lets an export leave the side open.
        return side // BLOCK, BLOCK
    count = -(-side // BLOCK)
    return count, -(-side // count)


def _log_distances(block: Size, window: Size, device: torch.device, weight: Tensor) -> Tensor:
    """From each cell of a block to each of its window. A small table holds all that occur."""
    y, x = (torch.arange(1 - side - MARGIN, side + MARGIN, device=device) for side in block)
    table = (y[:, None].square() + x.square()).sqrt().div(2).log1p() * weight
    distances = table.unfold(0, window[0], 1).unfold(1, window[1], 1).flip(0, 1)
    return distances.reshape(1, block[0] * block[1], -1)
