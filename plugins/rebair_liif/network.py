"""LIIF: an MLP paints each output pixel from the four nearest cells of an encoder's features."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops import Size

_PIXELS_AT_ONCE = 16384
"""Their hidden vectors take 16 MB, whatever the size of the output."""


class _Neighbour(NamedTuple):
    """Along one axis, for each output pixel: a cell, the offset from it, and its weight."""

    cell: Tensor
    offset: Tensor
    weight: Tensor


def _neighbours(cells: int, pixels: int, device: torch.device) -> list[_Neighbour]:
    position = (torch.arange(pixels, dtype=torch.float64) + 0.5) * cells / pixels
    nearest = torch.stack([position - 0.5, position + 0.5]).floor().clamp(0, cells - 1)
    offsets = 2 * (position - nearest - 0.5)
    weights = F.normalize(offsets.abs().flip(0) + 1e-9, p=1, dim=0)
    parts = nearest.long().to(device), offsets.float().to(device), weights.float().to(device)
    return [_Neighbour(*one) for one in zip(*parts, strict=True)]


class _Mlp(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU(True))]
        self.layers = nn.Sequential(*layers[:-1])


class Liif(nn.Module):
    """Images are N x 3 x H x W in 0..1. `widths` are the MLP's, from its input to its output."""

    def __init__(self, encoder: nn.Module, widths: Sequence[int], mean: float, std: float) -> None:
        super().__init__()
        self.encoder, self.imnet = encoder, _Mlp(widths)
        self.mean, self.std = mean, std

    def forward(self, image: Tensor, size: Size) -> Tensor:
        return torch.cat([self.paint(strip) for strip in self.feature_strips(image, size)], 2)

    def paint(self, features: Tensor) -> Tensor:
        return self.imnet.layers[-1](features.movedim(1, -1)).movedim(-1, 1) * self.std + self.mean

    def feature_strips(self, image: Tensor, size: Size) -> Iterator[Tensor]:
        """The features, a few rows at a time, so that memory does not grow with the scale."""
        (height, width), first = image.shape[2:], self.imnet.layers[0]
        assert isinstance(first, nn.Linear)
        from_cells, from_y, from_x, from_size = first.weight.split(
            [first.in_features - 4, 1, 1, 2], 1
        )
        pixel_size = image.new_tensor([2 * height / size[0], 2 * width / size[1]])
        # The first layer reads a cell's 3x3 neighbourhood: a convolution, done once for each cell.
        cells = (
            F.conv2d(
                self.encoder((image - self.mean) / self.std),
                from_cells.unflatten(1, (-1, 3, 3)),
                first.bias + from_size @ pixel_size,
                padding=1,
            )
            .movedim(1, -1)
            .contiguous()
        )
        rows, columns = (
            _neighbours(n, m, image.device) for n, m in zip((height, width), size, strict=True)
        )
        step, hidden = max(1, _PIXELS_AT_ONCE // (len(image) * size[1])), self.imnet.layers[1:-1]
        for top in range(0, size[0], step):
            strip, mean = slice(top, top + step), image.new_zeros(())
            for y, x in product(rows, columns):
                by_row = cells[:, y.cell[strip]] + y.offset[strip, None, None] * from_y.T
                inputs = by_row[:, :, x.cell] + x.offset[:, None] * from_x.T
                mean = mean + hidden(inputs) * (y.weight[strip, None] * x.weight)[..., None]
            yield mean.movedim(-1, 1)
