"""Converting between ICC profiles, in 8 bits. A picture without a profile is sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms
from torch import Tensor

from rebair_sdk.images.picture import Picture, to_planes

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def mode_of(profile: bytes | None) -> str | None:
    """Pillow's name for the kind of pixels that it describes."""
    return _MODES.get(profile[16:20]) if profile else "RGB"


def converted_pil(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    transform = _transform(source, target)
    return transform.apply(image.convert(mode_of(source))) if transform else image


def converted(image: Tensor, source: bytes | None, target: bytes | None) -> Tensor:
    """1 x C x H x W in 0..1. C becomes that of `target`."""
    if source == target:
        return image
    pixels = Picture(image).to_array()
    result = converted_pil(
        Image.fromarray(pixels[..., 0] if image.shape[1] == 1 else pixels), source, target
    )
    return to_planes(np.atleast_3d(np.asarray(result)))


@lru_cache(16)
def _transform(source: bytes | None, target: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """None for a broken profile, which viewers ignore too."""
    first, second = (
        io.BytesIO(p) if p else ImageCms.createProfile("sRGB") for p in (source, target)
    )
    try:
        return ImageCms.buildTransform(first, second, mode_of(source) or "", mode_of(target) or "")
    except ImageCms.PyCMSError:
        return None
