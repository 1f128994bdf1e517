"""Extending N x C x H x W images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.sizes import Size, size_of


def pad_to(image: Tensor, size: Size) -> Tensor:
    """Extend the bottom and right by reflection, and by repetition if the image is too small."""
    height, width = size_of(image)
    down, right = size[0] - height, size[1] - width
    if not down and not right:
        return image
    image = F.pad(image, (0, min(right, width - 1), 0, min(down, height - 1)), "reflect")
    if size_of(image) == size:
        return image
    return F.pad(image, (0, size[1] - image.shape[3], 0, size[0] - image.shape[2]), "replicate")


def mirror_to(image: Tensor, size: Size, corner: tuple[int, int] = (0, 0)) -> Tensor:
    """`size` pixels from the top left `corner` on. Mirror images, edge included, lie all round."""
    for axis, start, wanted in zip((2, 3), corner, size, strict=True):
        length = image.shape[axis]
        if 0 <= start <= length - wanted:
            image = image.narrow(axis, start, wanted)
        else:
            phase = torch.arange(start, start + wanted, device=image.device) % (2 * length)
            image = image.index_select(axis, phase.minimum(2 * length - 1 - phase))
    return image
