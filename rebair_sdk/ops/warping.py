"""Points are N x 2 x H x W, as (x, y) in pixels. Whole numbers are pixel centres."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.filters import blur
from rebair_sdk.ops.sizes import Size, size_of

LEAST_DEPTH = 1e-3
_LANCZOS_RADIUS = 4
_WITHOUT_BORDER_PADDING = ("mps",)
"""Before torch 2.13, `grid_sample` refuses it there."""
_MARGIN = 4
"""Holds the taps of a point one pixel outside. It is even, so that `nearest` rounds as before."""


def pixel_grid(size: Size, device: torch.device | None = None, step: int = 1) -> Tensor:
    """1 x 2 x H x W: each pixel's own (x, y), or the centres of cells of `step` pixels."""
    line = torch.arange(
        (step - 1) / 2, max(size) * step - 0.25, step, dtype=torch.float32, device=device
    )
    return torch.stack(torch.meshgrid(line[: size[1]], line[: size[0]], indexing="xy"))[None]


def project(homography: Tensor | NDArray[Any], points: Tensor) -> Tensor:
    """Map points by 3 x 3 or N x 3 x 3. Those beyond the horizon land far outside any image."""
    matrix = torch.as_tensor(homography, dtype=points.dtype, device=points.device)
    # Not a matrix product, which a GPU may round to TF32.
    by_x, by_y, shift = matrix.reshape(-1, 3, 3, 1, 1).unbind(2)
    mapped = shift.addcmul(by_x, points[:, :1]).addcmul(by_y, points[:, 1:])
    return mapped[:, :2] / mapped[:, 2:].clamp(min=LEAST_DEPTH)


def inside(points: Tensor, size: Size) -> Tensor:
    """N x 1 x H x W, true for the points that fall on an image of `size`."""
    x, y = points.split(1, dim=1)
    return (x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5)


def sample(
    source: Tensor, points: Tensor, mode: str = "bicubic", padding: str = "border"
) -> Tensor:
    """The values of N x C x h x w at the points. `mode` and `padding` are `grid_sample`'s."""
    if padding == "border" and source.device.type in _WITHOUT_BORDER_PADDING:
        x, y = points.split(1, dim=1)
        points = torch.cat([x.clamp(-1, source.shape[3]), y.clamp(-1, source.shape[2])], 1)
        return sample(F.pad(source, (_MARGIN,) * 4, "replicate"), points + _MARGIN, mode, "zeros")
    height, width = size_of(source)
    x = torch.rsub(points[:, 0], 1 / width - 1, alpha=-2 / width)
    y = torch.rsub(points[:, 1], 1 / height - 1, alpha=-2 / height)
    return F.grid_sample(source.float(), torch.stack([x, y], 3), mode, padding, align_corners=False)


def sample_lanczos(source: Tensor, points: Tensor) -> Tensor:
    """`sample` with Lanczos's filter, which keeps more of the finest detail."""
    (count, channels, height, width), radius = source.shape, _LANCZOS_RADIUS
    taps = torch.arange(1 - radius, radius + 1, device=source.device)

    def split(along: Tensor, length: int) -> tuple[Tensor, Tensor]:
        along = along.flatten(1).clamp(0, length - 1)
        whole = along.floor()
        distances = (along - whole)[..., None] - taps
        weights = distances.sinc() * (distances / radius).sinc()
        return whole.long(), weights / weights.sum(2, keepdim=True)

    (x, across), (y, down) = split(points[:, 0], width), split(points[:, 1], height)
    padded = F.pad(source, (radius - 1, radius) * 2, "replicate").permute(0, 2, 3, 1)
    rows, columns = padded.shape[1:3]
    first_rows = rows * torch.arange(count, device=source.device)[:, None]
    starts = ((first_rows + y) * columns + x).flatten()
    # The taps of one row lie side by side, so that one lookup fetches them all.
    runs = padded.flatten().unfold(0, len(taps) * channels, channels)
    total = source.new_zeros(len(starts), len(taps) * channels)
    for row, weight in enumerate(down.flatten(0, 1).split(1, 1)):
        total.addcmul_(runs.index_select(0, starts + row * columns), weight)
    values = (total.view(count, -1, len(taps), channels) * across[..., None]).sum(2)
    return values.mT.reshape(count, channels, *size_of(points))


def flow_roughness(flow: Tensor) -> Tensor:
    """N x 3 x h x w, for a network to read: how a flow departs from its neighbours, and how far."""
    bump = flow - blur(flow)
    return torch.cat([bump.asinh(), (bump.square().sum(1, keepdim=True) + 1e-3).log() / 4], 1)
