"""Small square copies of pictures of any shape, so that all can be searched in one batch."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.homographies import Homography, Points, resizing
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, scaled, size_of

SIDE = 384

_RIM = 8
"""The edges of any two pictures look alike, so matches this near to them do not count."""


def _content(size: Size) -> Size:
    return scaled(size, SIDE / max(size))


def make(images: Tensor) -> Tensor:
    """From N x C x H x W to N x 3 x SIDE x SIDE, with grey below or to the right."""
    height, width = _content(size_of(images))
    return F.pad(
        to_rgb(resize(images, (height, width))), (0, SIDE - width, 0, SIDE - height), value=0.5
    )


def to_source(size: Size) -> Homography:
    """From the thumbnail of a picture of `size` to that picture."""
    return resizing(_content(size), size)


def shows(size: Size, points: Points) -> NDArray[np.bool_]:
    """Which points of the thumbnail are well inside its picture."""
    return np.asarray(((points > _RIM) & (points < np.array(_content(size)[::-1]) - _RIM)).all(1))
