"""Converting between ICC profiles. A picture without a profile is sRGB."""

import io
from functools import lru_cache

import numpy as np
import torch
from PIL import Image, ImageCms
from torch import Tensor

from rebair_sdk.io.colour_spaces import SRGB_CURVE, Matrix, ToneCurve, profile_with, srgb_matrix
from rebair_sdk.io.picture import Picture, to_planes
from rebair_sdk.io.tone_curves import from_srgb, to_srgb

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def mode_of(profile: bytes | None) -> str | None:
    """Pillow's name for the kind of pixels that it describes."""
    return _MODES.get(profile[16:20]) if profile else "RGB"


def converted_pil(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    transform = _transform(source, target)
    return transform.apply(image.convert(mode_of(source))) if transform else image


def converted(image: Tensor, source: bytes | None, target: bytes | None) -> Tensor:
    """1 x C x H x W in 0..1, in 8 bits. C becomes that of `target`."""
    if source == target:
        return image
    pixels = Picture(image).to_array()
    result = converted_pil(
        Image.fromarray(pixels[..., 0] if image.shape[1] == 1 else pixels), source, target
    )
    return to_planes(np.atleast_3d(np.asarray(result)))


def displayed_profile(picture: Picture) -> bytes | None:
    """That of `picture.displayed()`."""
    return with_curve(picture, SRGB_CURVE) if picture.linear else picture.icc_profile


def with_curve(picture: Picture, curve: ToneCurve) -> bytes | None:
    """A profile with the picture's primaries."""
    matrix, grey = _matrix_of(picture.icc_profile), picture.colour.shape[1] == 1
    return profile_with(srgb_matrix() if matrix is None else matrix, curve, grey)


def is_linear(profile: bytes) -> bool:
    straight = to_srgb(torch.linspace(0, 1, 256))
    return bool((_shown_greys(profile) - straight).abs().max() < 0.02)


def as_srgb_light(picture: Picture) -> Tensor:
    """Linear, in sRGB's primaries. The colours of a wider gamut are kept, outside 0..1."""
    colour, profile = picture.colour, picture.icc_profile
    matrix, grey = _matrix_of(profile), colour.shape[1] == 1
    if not picture.linear:
        if profile and (grey or matrix is not None):
            # Between the 256 levels that Pillow can convert, the curve is taken as straight.
            levels = np.linspace(0, 1, 256), _shown_greys(profile).numpy()
            colour = torch.from_numpy(np.interp(colour.numpy(), *levels)).float()
        else:
            colour = converted(colour, profile, None)
        colour = from_srgb(colour.clamp(0, 1))
    if matrix is None:
        return colour
    mix = torch.from_numpy(np.linalg.solve(srgb_matrix(), matrix)).float()
    return torch.einsum("ij,njhw->nihw", mix, colour)


def _shown_greys(profile: bytes) -> Tensor:
    """What its 256 greys are in sRGB."""
    return converted(torch.linspace(0, 1, 256).view(1, 1, 1, -1), profile, None).mean(1).flatten()


def _matrix_of(profile: bytes | None) -> Matrix | None:
    """None unless three primaries describe its colours."""
    if not profile or not _transform(profile, None):
        return None
    parsed = ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile
    primaries = [
        p[0] for p in (parsed.red_colorant, parsed.green_colorant, parsed.blue_colorant) if p
    ]
    return np.array(primaries).T if len(primaries) == 3 else None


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
