"""The regions that a user keeps references out of."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.errors import RebairError
from rebair_sdk.io import ImageLike, Picture, as_picture
from rebair_sdk.ops import Size, size_of

Mask = ImageLike | Picture

_SHAPE_TOLERANCE = 0.02


def read_mask(mask: Mask, size: Size, batch: int = 1) -> Tensor:
    """1 or N x 1 x h x w, true where references stay out, for images of `size`'s proportions."""
    if isinstance(mask, np.ndarray) and mask.dtype == bool:
        mask = mask.astype(np.float32)
    if isinstance(mask, Tensor) and mask.dtype == torch.bool:
        mask = mask.float()
    if isinstance(mask, Tensor) and mask.ndim == 4 and len(mask) > 1:
        if len(mask) != batch:
            raise RebairError(f"There are {len(mask)} masks for a batch of {batch}.")
        return torch.cat([read_mask(one, size) for one in mask])
    picture = as_picture(mask[None] if isinstance(mask, Tensor) and mask.ndim == 2 else mask, False)
    name = f"The mask {picture.originals[0]}" if picture.originals else "The mask"
    # On a transparent layer, paint of any colour marks.
    is_layer = picture.alpha is not None and picture.alpha.min() < 1
    paint = picture.alpha if is_layer else picture.colour.amax(1, True)
    assert paint is not None
    (height, width), strongest = size_of(paint), float(paint.max())
    if abs(height * size[1] / (width * size[0]) - 1) > _SHAPE_TOLERANCE + 1 / min(height, width):
        raise RebairError(
            f"{name} has {width}x{height} pixels, which are not the proportions of the "
            f"photo's {size[1]}x{size[0]}."
        )
    # Against its own strongest value, so that a faint brush and labels of 0 and 1 count too.
    return paint > strongest / 2


def on_cells(mask: Tensor, cells: Size) -> Tensor:
    """As floats, true for each cell that it touches and for their neighbours."""
    return F.max_pool2d(F.adaptive_max_pool2d(mask.float(), cells), 3, 1, 1)
