"""The references of several images, as one batch of tensors."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import pixel_grid, project, to_device
from rebair_sdk.ops.homographies import Homography
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.sizes import round_up, size_of

CELL = 4
"""Aligning stages keep one flow for each square of this many pixels."""

_FARTHEST_FLOW = 4096


class ReferenceBatch(NamedTuple):
    """R references of N images. An image may have any number of them."""

    pixels: Tensor
    """R x 3 x h x w in 0..1, at about the images' scale, with the edges repeated to one size."""
    homographies: Tensor
    """R x 3 x 3: roughly where the image's pixels lie in `pixels`."""
    sizes: Tensor
    """R x 2, as floats: each one's width and height without the padding."""
    owners: Tensor
    """R, as integers: the image that each belongs to."""

    @classmethod
    def stack(
        cls,
        references: Sequence[Tensor],
        homographies: Sequence[Homography],
        owners: Sequence[int],
        multiple: int = 1,
    ) -> Self:
        """From 1 x 3 x h x w references of any sizes, padded to a `multiple`."""
        sizes = np.array([size_of(reference) for reference in references])
        height, width = round_up(tuple(sizes.max(0).tolist()), multiple)
        padded = [
            F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2]), "replicate")
            for one in references
        ]
        # One transfer for all three.
        table = np.column_stack([np.reshape(homographies, (-1, 9)), sizes[:, ::-1], owners])
        sent = to_device(table, padded[0].device)
        return cls(torch.cat(padded), sent[:, :9].view(-1, 3, 3), sent[:, 9:11], sent[:, 11].long())

    def unpadded(self) -> list[Tensor]:
        """Each as 1 x 3 x h x w. It waits for the device."""
        sizes = self.sizes.long().tolist()
        return [one[None, :, :h, :w] for one, (w, h) in zip(self.pixels, sizes, strict=True)]

    def clamp(self, points: Tensor) -> Tensor:
        """R x 2 x H x W points of `pixels`, each moved to the nearest that is not padding."""
        return points.clamp(min=0).minimum(self.sizes[..., None, None] - 1)

    def holds(self, points: Tensor) -> Tensor:
        """R x 1 x H x W, true for the points that are on their reference."""
        sizes = self.sizes[..., None, None]
        x, y = ((points > -0.5) & (points < sizes - 0.5)).split(1, dim=1)
        return x & y

    def cell_flow(self, points: Tensor, multiple: int) -> Tensor:
        """What the homographies leave over of a match's R x 2 x H x W points, for each cell.

        R x 2 x h x w, in pixels, of the image padded to a `multiple`:
        image(p) = reference(homography(p + flow(p))).
        """
        height, width = size_of(points)
        centres = pixel_grid((height, width), points.device)
        centres, points = (F.avg_pool2d(p, CELL, ceil_mode=True) for p in (centres, points))
        flow = project(_inverse(self.homographies), points) - centres
        cells = round_up(size_of(flow), multiple // CELL)
        return pad_to(flow.nan_to_num(0).clamp(-_FARTHEST_FLOW, _FARTHEST_FLOW), cells)

    def for_each(self, planes: Tensor) -> Tensor:
        """From N x C x H x W for the images to R x C x H x W for their references."""
        if len(planes) == 1:
            return planes.expand(self.owners.shape[0], -1, -1, -1)
        if planes.stride(1) == 1:  # Channels last, and they stay there.
            return planes.permute(0, 2, 3, 1).index_select(0, self.owners).permute(0, 3, 1, 2)
        return planes.index_select(0, self.owners)

    def sum_by_image(self, values: Tensor, images: int) -> Tensor:
        """From R x ... to N x ...: the sum over each image's references."""
        with torch.autocast(values.device.type, enabled=False):
            if images == 1:
                return values.sum(0, keepdim=True)
            # On a GPU, `index_add` would add in another order each time.
            members = self.owners == torch.arange(images, device=values.device)[:, None]
            return (members.to(values.dtype) @ values.flatten(1)).view(images, *values.shape[1:])


def _inverse(matrices: Tensor) -> Tensor:
    """By cofactors, since `linalg.inv` waits for the device and does not export."""
    cofactors = torch.linalg.cross(matrices.roll(-1, 1), matrices.roll(-2, 1))
    return cofactors.mT / (matrices[:, :1] * cofactors[:, :1]).sum(2, keepdim=True)
