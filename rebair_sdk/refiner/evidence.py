"""Comparing a warped reference with the backbone's output. Nothing here is learned.

The input fixes the coarse part of the picture. Where a reference agrees with that part, its fine
part is probably right too. A small network learns this far sooner when it is handed both.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.resizing import downsample_bicubic, upsample_to
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.refiner.inputs import DETAIL_GAIN

PLANES, WIDE_PLANES = 8, 14

_NOISE_FLOOR = 2e-5


def _local_mean(cells: Tensor, side: int) -> Tensor:
    padded = F.pad(cells, (side // 2,) * 4, "replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, (1, side), 1), (side, 1), 1)


def _energy(band: Tensor, side: int) -> Tensor:
    return _local_mean(band.square().mean(1, keepdim=True), side)


class Bands:
    """An N x C x H x W image, taken apart at the size of a cell. Only `detail` has its size."""

    def __init__(self, image: Tensor, cell: int) -> None:
        self.cell = cell
        cells = downsample_bicubic(image, cell)
        self.detail = image - upsample_to(cells, cell, size_of(image), "bicubic")
        self._smooth = _local_mean(cells, 3)
        self.texture = cells - self._smooth
        self.energy = _energy(self.texture, 3) + _NOISE_FLOOR

    @cached_property
    def shapes(self) -> Tensor:
        """In grey: what is coarser than `texture`, without the lighting."""
        smooth = to_grey(self._smooth)
        return smooth - _local_mean(smooth, 7)


class InputBands(Bands):
    """The backbone's output, and what it took out of the input."""

    def __init__(self, restored: Tensor, enlarged: Tensor, cell: int) -> None:
        super().__init__(restored, cell)
        self._images = restored, enlarged

    @cached_property
    def removed(self) -> Bands:
        restored, enlarged = self._images
        return Bands(to_grey(enlarged - restored), self.cell)


class Evidence(NamedTuple):
    change: Tensor
    """N x 3 x H x W: what would swap our detail for the reference's."""
    planes: Tensor
    """To judge it by."""
    coarse_changes: Tensor | None = None
    """N x 2 x h x w, in grey: the same for `texture` and `shapes`."""


def compare(own: InputBands, warped: Tensor, confidence: Tensor, widely: bool) -> Evidence:
    """With `PLANES`, or `widely` with `WIDE_PLANES` and coarse changes."""
    other, size = Bands(warped, own.cell), size_of(warped)
    contrast = (_local_mean(own.energy, 5) / _local_mean(other.energy, 5)).sqrt().clamp(0.25, 3)
    disagreement = contrast * other.texture - own.texture
    error = _energy(disagreement, 3) + _NOISE_FLOOR / 10
    coarse = [
        contrast,
        to_grey(disagreement) * 2 * DETAIL_GAIN,
        (error / own.energy).log() / 2 + 1,
        error.log() / 3 + 3,
    ]
    factor, *verdicts = upsample_to(torch.cat(coarse, 1), own.cell, size).split(1, dim=1)
    detail = factor * other.detail
    change = detail - own.detail
    planes = [change * DETAIL_GAIN, to_grey(detail) * DETAIL_GAIN, *verdicts, confidence]
    if not widely:
        return Evidence(change, torch.cat(planes, 1))
    changes, more = _coarse_evidence(own, other, contrast)
    more += _fine_evidence(own, to_grey(detail))
    planes.append(upsample_to(torch.cat(more, 1), own.cell, size))
    return Evidence(change, torch.cat(planes, 1), changes)


def _coarse_evidence(
    own: InputBands, other: Bands, contrast: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Blur and heavy damage spoil the texture too. Then the shapes have to vouch for the match."""
    own_energy, other_energy = (_energy(bands.shapes, 9) + _NOISE_FLOOR for bands in (own, other))
    light = (own_energy / other_energy).sqrt().clamp(0.25, 3)
    texture = to_grey(light * other.texture - own.texture)
    shapes = light * other.shapes - own.shapes
    products = torch.cat([texture * own.removed.texture, texture.square()], 1)
    found, asked = _local_mean(products, 7).split(1, dim=1)
    planes = [
        shapes * 2 * DETAIL_GAIN,
        ((_energy(shapes, 5) + _NOISE_FLOOR / 10) / own_energy).log() / 2 + 1,
        (light / contrast).log(),
        _share(found, asked),
    ]
    return torch.cat([texture, shapes], 1), planes


def _fine_evidence(own: InputBands, detail: Tensor) -> list[Tensor]:
    """A denoiser removes faint detail with the noise, so true detail is in what it removed."""
    kept = to_grey(own.detail)
    change = detail - kept
    pairs = [
        (change, own.removed.detail),
        (change, change),
        (kept, detail),
        (kept, kept),
        (detail, detail),
    ]
    products = F.avg_pool2d(torch.cat([a * b for a, b in pairs], 1), own.cell, ceil_mode=True)
    found, asked = _local_mean(products[:, :2], 7).split(1, dim=1)
    shared, ours, theirs = _local_mean(products[:, 2:], 3).split(1, dim=1)
    return [_share(found, asked), 2 * shared / ((ours * theirs).sqrt() + _NOISE_FLOOR / 10) - 1]


def _share(found: Tensor, asked: Tensor) -> Tensor:
    """By least squares: how much of a proposed change the input bears out."""
    return (2 * found / (asked + 2 * _NOISE_FLOOR)).clamp(-3, 3)
