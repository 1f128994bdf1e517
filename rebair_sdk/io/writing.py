"""Saving a picture as exactly as the format allows, and refusing where it would lose much."""

import io
import struct
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.io import exif, exr, iptc, png, profiles, tiff
from rebair_sdk.io.colour_spaces import gamma_curve
from rebair_sdk.io.file_objects import BinaryFile, is_file_object, label_of, paths_of, write_to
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
    writing,
)
from rebair_sdk.utils.validation import is_finite

_JPEG, _TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")
_OPAQUE = (*_JPEG, ".bmp")
_LONGEST_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383}
_SYNONYMS = {".jpeg": ".jpg", ".tiff": ".tif"}
_RINGING = 1.5
_LOSSLESS, _WITH_FLOATS = (".png", *_TIFF, ".exr"), {".hdr": ".exr", ".pfm": ".tif"}


def lossless_suffix(source: Path) -> str:
    """That of a format which holds all of a result made from this file."""
    suffix = source.suffix.lower()
    return suffix if suffix in _LOSSLESS else _WITH_FLOATS.get(suffix, ".png")


def check_output_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise RebairError(f"Cannot write {path}: its name must end in {', '.join(SUFFIXES)}.")


def check_writable(picture: Picture, size: Size, path: Path) -> None:
    """Whether the format can hold this picture, or one like it of `size`."""
    check_output_name(path)
    _check_holds(picture, size, path.suffix.lower(), path)


def _check_holds(picture: Picture, size: Size, suffix: str, path: Path | str) -> None:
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
    path: PathLike | BinaryFile,
    stamp: str | None = None,
    *,
    format: str | None = None,
    keep_private: bool = False,
    overwrite: bool = True,
) -> None:
    """Write a path atomically, or a binary file object from its position on.

    The name's suffix chooses the format. A file object may have a `format` instead, such as "png".
    `software_of` will show `stamp`.
    """
    if is_file_object(path):
        name = label_of(path)
        suffix = _suffix_of(format or Path(name).suffix, name)
        check_not_originals(paths_of(path), picture.originals)
        picture = _for_output(picture, suffix, name, stamp, keep_private)
        return write_to(path, _content(picture, suffix, name))
    path = as_path(cast(PathLike, path))
    check_output_name(path)
    suffix, mode = path.suffix.lower(), mode_within(picture.originals)
    if format and _SYNONYMS.get(asked := _suffix_of(format, path), asked) != _SYNONYMS.get(
        suffix, suffix
    ):
        raise RebairError(f"Cannot write {path} as {format}: its name must end in {asked}.")
    picture = _for_output(picture, suffix, path, stamp, keep_private)
    check_not_originals([path], picture.originals)
    if suffix == ".exr":
        with atomic_write(path, mode, overwrite) as temporary:
            return exr.write(_for_exr(picture), temporary)
    return write_bytes(path, _content(picture, suffix, path), mode, overwrite)


def _suffix_of(format: str, name: Path | str) -> str:
    if (suffix := "." + str(format).lower().removeprefix(".")) not in SUFFIXES:
        formats = ", ".join(suffix[1:] for suffix in SUFFIXES)
        raise RebairError(f"Cannot write {name}: give format= as one of {formats}.")
    return suffix


def _for_output(
    picture: Picture, suffix: str, name: Path | str, stamp: str | None, keep_private: bool
) -> Picture:
    """Checked, and with the tags that it is saved with."""
    if not is_finite(picture.colour):
        raise RebairError(f"{name} was not written: the result has values that are not numbers.")
    _check_holds(picture, size := size_of(picture.colour), suffix, name)
    metadata = picture.metadata if keep_private else picture.metadata.without_private()
    return replace(picture, metadata=metadata.for_result(size, stamp))


def _content(picture: Picture, suffix: str, name: Path | str) -> bytes:
    if suffix == ".exr":
        with writing(Path(name)), tempfile.TemporaryDirectory(prefix="rebair-") as folder:
            exr.write(_for_exr(picture), path := Path(folder) / "image.exr")
            return path.read_bytes()
    try:
        return _encoded(picture, suffix)
    except (ValueError, OSError, struct.error) as error:
        raise RebairError(
            f"Cannot write {name}: the format cannot hold it ({first_line(error)}), so use another."
        ) from error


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
