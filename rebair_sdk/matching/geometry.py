"""Flows and homographies. Coordinates are (x, y), and whole numbers are pixel centres."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.pixels import Size, size_of

Homography = NDArray[np.floating[Any]]
"""3 x 3, acting on (x, y, 1). The third coordinate is positive for points that are in view."""

_FAR_OUTSIDE = -1e5


def pixel_grid(size: Size, device: torch.device | None = None) -> Tensor:
    """1 x 2 x H x W: each pixel's own (x, y)."""
    rows, columns = (torch.arange(n, dtype=torch.float32, device=device) for n in size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def translation(x: float, y: float) -> Homography:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def resizing(old: Size, new: Size) -> Homography:
    """Where a pixel goes when its image is resized."""
    stretch = np.diag([new[1] / old[1], new[0] / old[0], 1])
    return translation(-0.5, -0.5) @ stretch @ translation(0.5, 0.5)


def project(homography: Homography, points: Tensor) -> Tensor:
    """Map N x 2 x H x W points. Those beyond the horizon land far outside any image."""
    x, y = points.unbind(1)
    u, v, depth = (a * x + b * y + c for a, b, c in homography.tolist())
    mapped = (torch.stack([u, v], 1) / depth[:, None]).clamp(_FAR_OUTSIDE, -_FAR_OUTSIDE)
    return torch.where(depth[:, None] > 0, mapped, _FAR_OUTSIDE)


def map_points(homography: Homography, points: NDArray[Any]) -> NDArray[np.float64]:
    """`project` for K x 2 points."""
    planes = torch.from_numpy(points.astype(np.float64))[..., None, None]
    return project(homography, planes)[..., 0, 0].numpy()


def inside(points: Tensor, size: Size) -> Tensor:
    """N x 1 x H x W, true for the points that fall on an image of `size`."""
    x, y = points.split(1, dim=1)
    return (x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5)


def sample(source: Tensor, points: Tensor, mode: str = "bicubic") -> Tensor:
    """The values of N x C x h x w at N x 2 x H x W points. The border repeats outwards."""
    height, width = size_of(source)
    x, y = points.unbind(1)
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return F.grid_sample(source.float(), grid, mode, padding_mode="border", align_corners=False)


def sample_sharply(source: Tensor, points: Tensor) -> Tensor:
    """`sample` with Lanczos's filter, which keeps more of the finest detail. It runs on the CPU."""
    pairs = zip(
        *(t.permute(0, 2, 3, 1).contiguous().cpu().numpy() for t in (source, points)), strict=True
    )
    warped = [
        cv2.remap(photo, where, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
        for photo, where in pairs
    ]
    return torch.from_numpy(np.stack(warped)).permute(0, 3, 1, 2).contiguous().to(source.device)
