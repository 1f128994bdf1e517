"""Saving a picture as exactly as the format allows, and refusing where it would lose much."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import torch
from PIL import Image
from PIL.PngImagePlugin import putchunk

from rebair_sdk.checks import is_finite
from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike, atomic_write, utf8_name
from rebair_sdk.images import exif
from rebair_sdk.images.folders import SUFFIXES
from rebair_sdk.images.light import from_srgb, to_srgb
from rebair_sdk.images.picture import Picture
from rebair_sdk.pixels import Size, size_of, to_rgb

_JPEG, _TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")
_WITH_FLOATS = (*_TIFF, ".exr")
_LONGEST_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383}
_FLOAT_NAMES = {"float16": "half", "float32": "float"}
_RINGING = 1.5
_PNG_SIGNATURE_BYTES, _CHUNK_OVERHEAD = 8, 12


def check_output_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise RebairError(f"Cannot write {path}: its name must end in {', '.join(SUFFIXES)}.")


def check_writable(picture: Picture, size: Size, path: Path) -> None:
    """Whether the format can hold this picture, or one like it of `size`."""
    check_output_name(path)
    suffix = path.suffix.lower()
    if suffix in _JPEG and picture.alpha is not None and picture.alpha.min() < 0.999:
        raise RebairError(f"Cannot write {path}: JPEG would lose the transparency, so use PNG.")
    if picture.linear and suffix not in _WITH_FLOATS and picture.colour.max() > _RINGING:
        raise RebairError(f"Cannot write {path}: its highlights would clip, so use EXR or TIFF.")
    if max(size) > (longest := _LONGEST_SIDES.get(suffix, max(size))):
        raise RebairError(f"Cannot write {path}: its sides may be {longest} at most, so use PNG.")


def write_picture(picture: Picture, path: PathLike, stamp: str | None = None) -> None:
    """Write atomically, in the format that the suffix names. `software_of` will show `stamp`."""
    path, size = Path(path).expanduser(), size_of(picture.colour)
    if not is_finite(picture.colour):
        raise RebairError(f"{path} was not written: the result has values that are not numbers.")
    check_writable(picture, size, path)
    suffix = path.suffix.lower()
    picture = replace(_for_format(picture, suffix), exif=exif.for_result(picture.exif, size, stamp))
    with atomic_write(path) as temporary:
        if suffix in (*_JPEG, ".webp"):
            _write_lossy(picture, temporary)
        else:
            _write_lossless(picture, temporary, path.name)


def _for_format(picture: Picture, suffix: str) -> Picture:
    """EXR is linear and premultiplied, TIFF may be either, and the others are neither."""
    if suffix in _TIFF:
        return picture
    colour, alpha, is_exr = picture.colour, picture.alpha, suffix == ".exr"
    if alpha is not None and picture.premultiplied and not (is_exr and picture.linear):
        colour = torch.where(alpha > 0, colour / alpha, 0)
    if picture.linear != is_exr:
        colour = from_srgb(colour.clamp(0, 1)) if is_exr else to_srgb(colour)
    if alpha is not None and is_exr and not (picture.premultiplied and picture.linear):
        colour = colour * alpha
    profile = None if picture.linear else picture.icc_profile
    if suffix in (".webp", ".bmp") and colour.shape[1] == 1:
        colour, profile = to_rgb(colour), None
    storage = picture.storage
    if is_exr:
        storage = np.float16 if storage in (np.uint8, np.float16) else np.float32
    elif storage is not np.uint8:
        storage = np.uint16 if suffix == ".png" else np.uint8
    header = picture.exr_header if is_exr else ()
    alpha = None if suffix in _JPEG else alpha
    return Picture(colour, alpha, storage, profile, None, is_exr, is_exr, header)


def _write_lossy(picture: Picture, path: Path) -> None:
    pixels = picture.to_array()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        path, quality=95, subsampling=0, icc_profile=picture.icc_profile, exif=picture.exif or b""
    )


def _write_lossless(picture: Picture, path: Path, name: str) -> None:
    pixels, profile, is_png = picture.to_array(), picture.icc_profile, path.suffix.lower() == ".png"
    height, width, channels = pixels.shape
    spec = oiio.ImageSpec(
        width, height, channels, _FLOAT_NAMES.get(pixels.dtype.name, pixels.dtype.name)
    )
    if channels == 2:
        spec.channelnames, spec.alpha_channel = ("Y", "A"), 1
    tags = exif.as_attributes(picture.exif) if picture.exif and not is_png else []
    for attribute, kind, value in (*picture.exr_header, *tags):
        spec.attribute(attribute, oiio.TypeDesc(kind), value)
    spec.attribute("oiio:UnassociatedAlpha", int(not picture.premultiplied))
    spec.attribute("tiff:half", 1)
    if is_png:
        # Several times faster than the default, for files that are about as small.
        spec.attribute("Compression", "pngfast")
    if profile:
        kind = f"uint8[{len(profile)}]"
        spec.attribute("ICCProfile", oiio.TypeDesc(kind), np.frombuffer(profile, np.uint8))
    file = oiio.ImageOutput.create(path.suffix.lower()[1:])
    assert file
    if not (file.open(utf8_name(path), spec) and file.write_image(pixels) and file.close()):
        raise OSError(file.geterror().replace(str(path), name))
    if is_png and picture.exif:
        _replace_png_exif(path, picture.exif)


def _replace_png_exif(path: Path, data: bytes) -> None:
    """OpenImageIO always writes such a chunk, before the pixels, but cannot be given its bytes."""
    content, start = path.read_bytes(), _PNG_SIGNATURE_BYTES
    while (kind := content[start + 4 : start + 8]) not in (b"eXIf", b"IDAT"):
        start += _CHUNK_OVERHEAD + int.from_bytes(content[start : start + 4])
    skipped = _CHUNK_OVERHEAD + int.from_bytes(content[start : start + 4]) if kind == b"eXIf" else 0
    with path.open("wb") as file:
        file.write(content[:start])
        putchunk(file, b"eXIf", data.removeprefix(b"Exif\0\0"))
        file.write(memoryview(content)[start + skipped :])
