"""A picture, with all that is needed to save it as it came."""

from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.io.metadata import Metadata
from rebair_sdk.io.tone_curves import to_srgb
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.utils.validation import LARGEST_SCALE

MOST_PIXELS = 250_000_000
"""In any picture that is read or made."""

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Picture:
    colour: Tensor
    """1 x C x H x W, float32, upright; C is 1 or 3. In 0..1, unless `linear`."""
    alpha: Tensor | None = None
    """1 x 1 x H x W."""
    storage: type[np.number[Any]] = np.uint8
    """The type in which it came, and in which it is saved."""
    icc_profile: bytes | None = field(default=None, repr=False)
    """Of a `linear` picture, only its primaries count."""
    metadata: Metadata = field(default_factory=Metadata, repr=False)
    linear: bool = False
    """`colour` is proportional to light, and has no upper limit."""
    premultiplied: bool = False
    """`colour` has been multiplied by `alpha`."""
    originals: tuple[Path, ...] = ()
    """The files that it was made from. Saving it replaces none of them."""

    def displayed(self) -> Tensor:
        """`colour` as a screen shows it, in 0..1."""
        return to_srgb(self.colour).clamp(0, 1) if self.linear else self.colour

    def to_array(self) -> NDArray[Any]:
        """H x W x C with alpha last, in the type `storage`. Only integers are clamped to 0..1."""
        planes = [self.colour] if self.alpha is None else [self.colour, self.alpha]
        height, width = size_of(self.colour)
        array = np.empty((height, width, sum(part.shape[1] for part in planes)), self.storage)
        for top in range(0, height, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            values = torch.cat([part[0, :, rows] for part in planes]).cpu()
            if issubclass(self.storage, np.integer):
                values.clamp_(0, 1).mul_(np.iinfo(self.storage).max).round_()
            elif self.storage is np.float16:
                values.clamp_(torch.finfo(torch.half).min, torch.finfo(torch.half).max)
            array[rows] = values.permute(1, 2, 0).numpy()
        return array


def to_planes(pixels: NDArray[Any]) -> Tensor:
    """H x W x C to float32 1 x C x H x W, with integers brought to 0..1."""
    planes = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))[None]
    return planes if pixels.dtype.kind == "f" else planes.div_(np.iinfo(pixels.dtype).max)


def check_size(size: Size, name: str, scale: float = 1) -> None:
    """Of a picture, and of what it becomes at `scale`."""
    # A scale that is none is for the restorer to refuse.
    scale = scale if isinstance(scale, Real) and 1 < float(scale) <= LARGEST_SCALE else 1
    height, width = scaled(size, scale)
    if height * width > MOST_PIXELS:
        enlarged = f", which at scale {scale:g} make {width}x{height}" if scale > 1 else ""
        raise RebairError(
            f"{name} has {size[1]}x{size[0]} pixels{enlarged}; "
            f"the limit is {MOST_PIXELS // 10**6} million."
        )
