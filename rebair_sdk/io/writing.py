"""Saving a picture as exactly as the format allows, and refusing where it would lose much."""

import io
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.io import exif, exr, iptc, png, profiles, tiff
from rebair_sdk.io.colour_spaces import gamma_curve
from rebair_sdk.io.folders import SUFFIXES
from rebair_sdk.io.picture import Picture
from rebair_sdk.io.tone_curves import HIGH_RANGE, to_srgb
from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.utils.files import (
    PathLike,
    as_path,
    atomic_write,
    check_not_originals,
    mode_within,
    write_bytes,
)
from rebair_sdk.utils.validation import is_finite

_JPEG, _TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")
_OPAQUE = (*_JPEG, ".bmp")
_LONGEST_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383}
_RINGING = 1.5


def check_output_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise RebairError(f"Cannot write {path}: its name must end in {', '.join(SUFFIXES)}.")


def check_writable(picture: Picture, size: Size, path: Path) -> None:
    """Whether the format can hold this picture, or one like it of `size`."""
    check_output_name(path)
    suffix = path.suffix.lower()
    if suffix in _OPAQUE and picture.alpha is not None and picture.alpha.min() < 0.999:
        raise RebairError(f"Cannot write {path}: it would lose the transparency, so use PNG.")
    fitting = (*_TIFF, ".exr") if picture.linear else _TIFF
    if suffix not in fitting and picture.colour.max() > (
        _RINGING if picture.linear else HIGH_RANGE
    ):
        formats = "EXR or TIFF" if picture.linear else "TIFF"
        raise RebairError(f"Cannot write {path}: its highlights would clip, so use {formats}.")
    if max(size) > (longest := _LONGEST_SIDES.get(suffix, max(size))):
        raise RebairError(f"Cannot write {path}: its sides may be {longest} at most, so use PNG.")


def write_picture(
    picture: Picture,
    path: PathLike,
    stamp: str | None = None,
    *,
    keep_private: bool = False,
    overwrite: bool = True,
) -> None:
    """Write atomically, in the format that the suffix names. `software_of` will show `stamp`."""
    path, size = as_path(path), size_of(picture.colour)
    if not is_finite(picture.colour):
        raise RebairError(f"{path} was not written: the result has values that are not numbers.")
    check_writable(picture, size, path)
    check_not_originals([path], picture.originals)
    suffix, mode = path.suffix.lower(), mode_within(picture.originals)
    metadata = picture.metadata if keep_private else picture.metadata.without_private()
    picture = replace(picture, metadata=metadata.for_result(size, stamp))
    if suffix == ".exr":
        with atomic_write(path, mode, overwrite) as temporary:
            return exr.write(_for_exr(picture), temporary)
    try:
        content = _encoded(picture, suffix)
    except (ValueError, OSError, struct.error) as error:
        raise RebairError(
            f"Cannot write {path}: the format cannot hold it ({first_line(error)}), so use another."
        ) from error
    return write_bytes(path, content, mode, overwrite)


def as_displayed(picture: Picture) -> Picture:
    """Neither linear nor premultiplied, as all formats but TIFF and EXR need it."""
    picture = _straight(picture)
    if not picture.linear:
        return picture
    profile = profiles.displayed_profile(picture)
    return replace(picture, colour=to_srgb(picture.colour), icc_profile=profile, linear=False)


def _encoded(picture: Picture, suffix: str) -> bytes:
    if suffix in _TIFF:
        if picture.linear:
            profile = profiles.with_curve(picture, gamma_curve(1))
            storage = np.float16 if picture.storage is np.float16 else np.float32
            picture = replace(picture, icc_profile=profile, storage=storage)
        return tiff.encode(picture)
    picture = as_displayed(picture)
    if suffix == ".png":
        is_deep = picture.storage is not np.uint8
        return png.encode(replace(picture, storage=np.uint16 if is_deep else np.uint8))
    return _by_pillow(picture, suffix)


def _by_pillow(picture: Picture, suffix: str) -> bytes:
    colour, profile, metadata = picture.colour, picture.icc_profile, picture.metadata
    # BMP gets no profile, and WebP has no grey.
    if suffix == ".bmp" or (suffix == ".webp" and colour.shape[1] == 1):
        colour, profile = to_rgb(profiles.converted(colour, profile, None)), None
    pixels = Picture(colour, None if suffix in _OPAQUE else picture.alpha).to_array()
    dpi = exif.dpi(metadata.tags)
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        file := io.BytesIO(),
        "JPEG" if suffix in _JPEG else suffix[1:],
        quality=95,
        subsampling=0,
        icc_profile=profile,
        exif=exif.to_bytes(metadata.tags),
        xmp=metadata.xmp,
        comment=metadata.text.get("Comment"),
        extra=iptc.as_jpeg_segment(metadata.iptc) if suffix in _JPEG else b"",
        dpi=dpi or (0, 0),
    )
    return file.getvalue()


def _for_exr(picture: Picture) -> Picture:
    storage = np.float16 if picture.storage in (np.uint8, np.float16) else np.float32
    # One that was an EXR has its primaries in its header.
    if picture.linear and picture.metadata.exr_header:
        return replace(picture, storage=storage)
    picture = picture if picture.linear else _straight(picture)
    light = profiles.as_srgb_light(picture)
    if picture.alpha is not None and not picture.premultiplied:
        light = light * picture.alpha
    header = tuple(a for a in picture.metadata.exr_header if a[0] not in exr.COLOUR_ATTRIBUTES)
    metadata = replace(picture.metadata, exr_header=header)
    return replace(picture, colour=light, storage=storage, metadata=metadata)


def _straight(picture: Picture) -> Picture:
    if picture.alpha is None or not picture.premultiplied:
        return picture
    colour = torch.where(picture.alpha > 0, picture.colour / picture.alpha, 0)
    return replace(picture, colour=colour, premultiplied=False)
