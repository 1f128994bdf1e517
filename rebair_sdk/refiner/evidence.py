"""Comparing a warped reference with the backbone's output. Nothing here is learned.

The input fixes the coarse part of the picture. Where a reference agrees with that part, its fine
part is probably right too. A small network learns this far sooner when it is handed both.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.pixels import enlarge, reduce, size_of, to_grey

DETAIL_GAIN = 8.0
"""Brings differences between images, which are small, to about the size of other inputs."""
PLANES = 8

_NOISE_FLOOR = 2e-5


def _local_mean(cells: Tensor, side: int) -> Tensor:
    padded = F.pad(cells, (side // 2,) * 4, "replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, (1, side), 1), (side, 1), 1)


class Bands:
    """An N x 3 x H x W image, taken apart at the size of a cell."""

    def __init__(self, image: Tensor, cell: int) -> None:
        self.cell = cell
        cells = reduce(image, cell)
        self.detail = image - enlarge(cells, cell, size_of(image), "bicubic")
        self.texture = cells - _local_mean(cells, 3)
        self.energy = _local_mean(self.texture.square().mean(1, keepdim=True), 3) + _NOISE_FLOOR


def compare(own: Bands, warped: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
    """The change that would swap our detail for the reference's, and `PLANES` to judge it by."""
    other, size = Bands(warped, own.cell), size_of(warped)
    contrast = (_local_mean(own.energy, 5) / _local_mean(other.energy, 5)).sqrt().clamp(0.25, 3)
    disagreement = contrast * other.texture - own.texture
    error = _local_mean(disagreement.square().mean(1, keepdim=True), 3)
    coarse = [
        contrast,
        to_grey(disagreement) * 2 * DETAIL_GAIN,
        ((error + _NOISE_FLOOR / 10) / own.energy).log() / 2 + 1,
        (error + _NOISE_FLOOR / 10).log() / 3 + 3,
    ]
    contrast, *verdicts = enlarge(torch.cat(coarse, 1), own.cell, size).split(1, dim=1)
    detail = contrast * other.detail
    change = detail - own.detail
    planes = [change * DETAIL_GAIN, to_grey(detail) * DETAIL_GAIN, *verdicts, confidence]
    return change, torch.cat(planes, 1)
