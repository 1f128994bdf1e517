"""PNG files.

They are encoded here, since Pillow has no 16-bit colour, and OpenImageIO can neither write to
memory nor be given tags as they are.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

from rebair_sdk.io import exif, oiio_files, pillow_images
from rebair_sdk.io.arrays import check_one_picture, from_array, upright
from rebair_sdk.io.colour_spaces import profile_for_codes
from rebair_sdk.io.metadata import Metadata, optional
from rebair_sdk.io.picture import Picture

_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_FILTER_UP, _ROWS_AT_ONCE = 2, 64


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    name, metadata = str(path), Metadata()
    with oiio_files.opened(path, scale) as file:
        spec, pixels = file.spec(), oiio_files.pixels_of(file, path)
    profile, grey = oiio_files.embedded_profile(spec), spec.nchannels < 3
    orientation = spec.get_int_attribute("Orientation", 1)
    is_stated = bool(profile or spec.getattribute("CICP"))
    if is_stated and not profile:
        primaries, curve, *_ = spec.getattribute("CICP")
        profile = profile_for_codes(primaries, curve, grey, name)
    with optional("text or EXIF", name), PngImageFile(path) as image:
        check_one_picture(image.n_frames, path)
        # It reads on to the tags that follow the pixels.
        metadata = pillow_images.metadata_of(image, name) if with_exif else metadata
        profile = profile if is_stated else pillow_images.stated_profile(image, grey, name)
        orientation = pillow_images.orientation_of(image, name)
    return replace(from_array(upright(pixels, orientation), name, profile), metadata=metadata)


def encode(picture: Picture) -> bytes:
    parts = [_SIGNATURE]
    for kind, data in _chunks(picture):
        parts += [len(data).to_bytes(4), kind, data, zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)]
    return b"".join(parts)


def _chunks(picture: Picture) -> Iterator[tuple[bytes, bytes]]:
    pixels, metadata = picture.to_array(), picture.metadata
    height, width, channels = pixels.shape
    yield (
        b"IHDR",
        struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels]),
    )
    if picture.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.icc_profile)
    if dpi := exif.dpi(metadata.tags):
        yield b"pHYs", struct.pack(">IIB", *(round(side / 0.0254) for side in dpi), 1)
    if metadata.tags:
        yield b"eXIf", exif.to_bytes(metadata.tags).removeprefix(b"Exif\0\0")
    for key, text in {**metadata.text, "XML:com.adobe.xmp": metadata.xmp.decode()}.items():
        if text:
            yield b"iTXt", key.encode("latin-1", "replace") + bytes(5) + text.encode()
    yield from ((b"IDAT", part) for part in _compressed(pixels) if part)
    yield b"IEND", b""


def _compressed(pixels: NDArray[Any]) -> Iterator[bytes]:
    """The fastest level, whose files are about as small as the default's."""
    stored = pixels.astype(pixels.dtype.newbyteorder(">"), copy=False)
    rows, packer = stored.reshape(len(pixels), -1).view(np.uint8), zlib.compressobj(1)
    above = np.zeros_like(rows[:1])
    for top in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[top : top + _ROWS_AT_ONCE]
        filtered, above = np.diff(part, axis=0, prepend=above), part[-1:]
        yield packer.compress(np.insert(filtered, 0, _FILTER_UP, axis=1).tobytes())
    yield packer.flush()
