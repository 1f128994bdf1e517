"""Any picture as the plain photo that a model expects, and the way back."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.io.picture import Picture
from rebair_sdk.io.tone_curves import HIGH_RANGE, Curve
from rebair_sdk.ops.sizes import size_of

_INVISIBLE = 0.02
_SENSOR_BITS = (8, 10, 12, 14)


class Normalized:
    """`image` is 1 x C x H x W in about 0..1. A grey photo has C = 1, even if it came as RGB."""

    def __init__(self, picture: Picture) -> None:
        image, self._channels = picture.colour, picture.colour.shape[1]
        if all(torch.equal(image[:, 0], colour) for colour in image.unbind(1)[1:]):
            image = image[:, :1]
        if picture.alpha is not None and not picture.premultiplied:
            image = _spread(image, picture.alpha > _INVISIBLE)
        self._curve = _curve_for(image, picture)
        self.image = self._curve.encode(image) if self._curve else image

    def undo(self, result: Tensor) -> Tensor:
        """`result`, of any size, in the picture's own channels and units."""
        result = self._curve.decode(result) if self._curve else result
        return result.expand(-1, self._channels, -1, -1).contiguous()


def _curve_for(image: Tensor, picture: Picture) -> Curve | None:
    if picture.linear:
        return Curve.fit(image)
    if (highest := float(image.max())) > HIGH_RANGE:
        return Curve(1, 1, highest, linear=False)
    # Cameras and scanners store fewer bits in 16, which to a model is a nearly black picture.
    for bits in _SENSOR_BITS if picture.storage is np.uint16 else ():
        if round(highest * 65535) < 2**bits:
            return Curve((2**bits - 1) / 65535, 1, 1, linear=False)
    return None


def _spread(image: Tensor, visible: Tensor) -> Tensor:
    """Give hidden pixels the nearest visible colours, or their own would leak out as a fringe."""
    if visible.all() or not visible.any():
        return image
    sums, counts = (
        F.avg_pool2d(planes, 2, ceil_mode=True) for planes in (image * visible, visible.float())
    )
    coarse = _spread(sums / counts.clamp(min=0.1), counts > 0)
    return torch.where(visible, image, F.interpolate(coarse, size_of(image), mode="bilinear"))
