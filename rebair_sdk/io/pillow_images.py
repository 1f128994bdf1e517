"""PIL images, and the files that Pillow reads: JPEG, WebP, AVIF, GIF and BMP."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import Base
from PIL.ImageFile import ImageFile

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.io import colour_spaces, exif, profiles
from rebair_sdk.io.arrays import check_one_picture, damaged, from_array, upright
from rebair_sdk.io.metadata import Metadata, gather, optional
from rebair_sdk.io.picture import Picture, check_size

Opener = Callable[[Path], ImageFile]
"""A format's own class."""

_LIMIT_LIFTED = threading.Lock()
# A gamma of about 2.2 is how most programs write sRGB.
_USUAL_GAMMAS = (2.19, 2.23)


def opened(opener: Opener, path: Path) -> ImageFile:
    """Only the header is read. Pillow's limit is below ours, and below a phone's 200 megapixels."""
    with _LIMIT_LIFTED:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return opener(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def read(opener: Opener, path: Path, with_exif: bool, scale: float) -> Picture:
    try:
        with opened(opener, path) as image:
            check_size(image.size[::-1], str(path), scale)
            if image.format != "TIFF":  # Whose further pages may be previews.
                check_one_picture(getattr(image, "n_frames", 1), path)
            return _picture(image, str(path), with_exif)
    except (RebairError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's readers fails in ways of its own.
        raise damaged(path, first_line(error)) from error


def from_pil(image: Image.Image, with_exif: bool, scale: float) -> Picture:
    name, file = "The PIL image", getattr(image, "filename", None)
    check_size(image.size[::-1], name, scale)
    try:
        picture = _picture(image, name, with_exif)
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        cause = "it is closed" if isinstance(error, AssertionError) else first_line(error)
        raise RebairError(f"{name} cannot be read: {cause}.") from error
    return replace(picture, originals=(Path(os.path.realpath(os.fsdecode(file))),) if file else ())


def metadata_of(image: Image.Image, name: str) -> Metadata:
    info = dict(image.info)
    # Where the file itself states no resolution, Pillow takes EXIF's or makes one up.
    if image.format == "TIFF" or (image.format in ("JPEG", "MPO") and not info.get("jfif_unit")):
        info.pop("dpi", None)
    return gather(name, image.getexif, info, getattr(image, "text", None))


def stated_profile(image: Image.Image, grey: bool, name: str) -> bytes | None:
    """For the colours that PNG's chunks or EXIF's tags state. It decodes no pixels."""
    info = image.info
    with optional("EXIF", name):
        if "srgb" in info or not (info.get("gamma") or "chromaticity" in info):
            return exif.stated_profile(Image.Image.getexif(image), grey)
        gamma, stored = 1 / (info.get("gamma") or 1 / 2.2), info.get("chromaticity")
        is_usual = _USUAL_GAMMAS[0] < gamma < _USUAL_GAMMAS[1]
        curve = colour_spaces.SRGB_CURVE if is_usual else colour_spaces.gamma_curve(gamma)
        primaries = (*stored[2:], *stored[:2]) if stored else colour_spaces.SRGB_PRIMARIES
        return colour_spaces.profile_for(primaries, curve, grey)
    return None


def orientation_of(image: Image.Image, name: str) -> int:
    """By EXIF or XMP. It decodes no pixels."""
    with optional("EXIF", name):
        return Image.Image.getexif(image).get(Base.Orientation, 1)
    return 1


def _picture(image: Image.Image, name: str, with_exif: bool) -> Picture:
    # A PNG's tags may follow its pixels, but a TIFF's file is closed once they are read.
    if image.format != "TIFF":
        image.load()
    metadata = metadata_of(image, name) if with_exif else Metadata()
    grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
    profile = image.info.get("icc_profile") or stated_profile(image, grey, name)
    image.load()
    orientation = orientation_of(image, name)
    if profiles.mode_of(profile) == image.mode == "CMYK":
        image = profiles.converted_pil(image, profile, None)
    if image.mode != "F" and not image.mode.startswith("I"):
        image = image.convert(("L" if grey else "RGB") + "A" * image.has_transparency_data)
    pixels = upright(np.asarray(image), orientation)
    if image.mode == "I":
        if pixels.min() < 0 or not 255 < pixels.max() <= 65535:
            raise RebairError(
                f"{name} has the mode I and values from {pixels.min()} to {pixels.max()}, "
                "which leaves open what white is: convert it to L or I;16."
            )
        pixels = pixels.astype(np.uint16)
    return replace(from_array(pixels, name, profile), metadata=metadata)
