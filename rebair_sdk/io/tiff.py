"""TIFF files. OpenImageIO reads the pixels, and Pillow reads and writes the tags."""

import io
import zlib
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from rebair_sdk.errors import RebairError
from rebair_sdk.io import exif, iptc, oiio_files, pillow_images, profiles
from rebair_sdk.io.metadata import Metadata, gather, optional
from rebair_sdk.io.picture import Picture

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_PREMULTIPLIED, _STRAIGHT = 1, 2
_BYTE, _UNDEFINED = 1, 7
_DEFLATE, _STRIP_BYTES = 8, 2**18


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    with oiio_files.opened(path, scale) as file:
        spec = file.spec()
        kind = spec.get_int_attribute("tiff:PhotometricInterpretation", _RGB)
        profile = oiio_files.embedded_profile(spec)
        if spec.get_int_attribute("tiff:subfiletype") & 1:
            raise RebairError(f"{path} starts with a preview, as raw files do: export it first.")
        # OpenImageIO ignores the profile of inks, the white of Lab and the alpha of a palette.
        needs_pillow = kind == _LAB or (kind == _PALETTE and spec.alpha_channel >= 0)
        if needs_pillow or (kind == _CMYK and profiles.mode_of(profile) == "CMYK"):
            return _through_pillow(path, with_exif)
        if kind not in (_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR):
            raise _unsupported(path, f"the photometric interpretation {kind}")
        if kind == _CMYK and spec.get_string_attribute("tiff:ColorSpace") != "CMYK":
            raise _unsupported(path, "other inks than CMYK alone")
        grey = kind in (_WHITE_IS_ZERO, _GREY)
        pixels = oiio_files.pixels_of(file, path, 1 if grey else 3)
    if kind == _WHITE_IS_ZERO:
        _invert(pixels, path)
    metadata, premultiplied = Metadata(), False
    with optional("EXIF", str(path)), path.open("rb") as raw:
        tags, stored = directory(raw)
        # Without this tag, as OpenCV writes it, a fourth channel is straight alpha.
        premultiplied = tags.get(Base.ExtraSamples) in (_PREMULTIPLIED, (_PREMULTIPLIED,))
        metadata = _metadata(path, tags, stored) if with_exif else metadata
        profile = profile or exif.stated_profile(tags, grey)
    picture = oiio_files.picture_of(pixels, spec, path, profile)
    return replace(picture, metadata=metadata, premultiplied=premultiplied)


def _through_pillow(path: Path, with_exif: bool) -> Picture:
    def opener(path: Path) -> TiffImageFile:
        try:
            return TiffImageFile(path)
        except SyntaxError as error:
            raise _unsupported(path, "Lab, inks or a palette in such samples") from error

    picture = pillow_images.read(opener, path, with_exif=False, scale=1)
    if with_exif:
        with optional("EXIF", str(path)), path.open("rb") as raw:
            return replace(picture, metadata=_metadata(path, *directory(raw)))
    return picture


def _unsupported(path: Path, feature: str) -> RebairError:
    return RebairError(f"{path} has {feature}, which is not supported: save it as RGB or grey.")


def _invert(pixels: NDArray[Any], path: Path) -> None:
    """OpenImageIO inverts only 8-bit samples, and then their alpha too."""
    if pixels.dtype.kind != "u":
        raise _unsupported(path, "floats in which 0 is white")
    wrong = pixels[..., 1:] if pixels.dtype == np.uint8 else pixels[..., :1]
    np.invert(wrong, out=wrong)


def directory(file: IO[bytes]) -> tuple[Image.Exif, dict[int, bytes]]:
    """The first page's tags, and its XMP and IPTC. `TiffImageFile` refuses float colour."""
    header = file.read(16)
    is_big = b"+" in header[2:4]
    stored, tags = ImageFileDirectory_v2(header[: 16 if is_big else 8]), Image.Exif()
    tags.bigtiff, tags.endian = is_big, "<" if header.startswith(b"II") else ">"
    tags.load_from_fp(file, stored.next)
    file.seek(stored.next)
    stored.load(file)
    # Photoshop declares IPTC's bytes as 32-bit numbers.
    packets = [tag for tag in (Base.XMLPacket, Base.IPTCNAA) if tag in stored]
    stored.tagtype.update(dict.fromkeys(packets, _BYTE))
    return tags, {tag: stored[tag] for tag in packets}


def _metadata(path: Path, tags: Image.Exif, stored: dict[int, bytes]) -> Metadata:
    records = {iptc.PHOTOSHOP_RESOURCE: stored.get(Base.IPTCNAA, b"")}
    return gather(
        str(path), lambda: tags, {"xmp": stored.get(Base.XMLPacket), "photoshop": records}
    )


def encode(picture: Picture) -> bytes:
    """Compressed strips behind Pillow's directory, since its writer has no deep colour."""
    pixels, metadata = picture.to_array(), picture.metadata
    (height, width, channels), is_float = pixels.shape, pixels.dtype.kind == "f"
    rows, strips = max(_STRIP_BYTES // pixels[0].nbytes, 1), []
    for top in range(0, height, rows):
        part = pixels[top : top + rows]
        part = part if is_float else np.diff(part, axis=1, prepend=np.zeros_like(part[:, :1]))
        strips.append(zlib.compress(part.astype(part.dtype.newbyteorder("<")).tobytes(), 1))
    sizes = tuple(map(len, strips))
    tags = ImageFileDirectory_v2()
    tags.update(metadata.tags)
    tags.update(
        {
            Base.ImageWidth: width,
            Base.ImageLength: height,
            Base.SamplesPerPixel: channels,
            Base.BitsPerSample: (8 * pixels.itemsize,) * channels,
            Base.SampleFormat: (3 if is_float else 1,) * channels,
            Base.PhotometricInterpretation: _RGB if channels > 2 else _GREY,
            Base.PlanarConfiguration: 1,
            Base.Compression: _DEFLATE,
            Base.Predictor: 1 if is_float else 2,
            Base.RowsPerStrip: rows,
            Base.StripByteCounts: sizes,
            # Pillow adds the length of the directory.
            Base.StripOffsets: tuple(accumulate(sizes[:-1], initial=0)),
        }
    )
    if picture.alpha is not None:
        tags[Base.ExtraSamples] = _PREMULTIPLIED if picture.premultiplied else _STRAIGHT
    for tag, kind, data in (
        (Base.InterColorProfile, _UNDEFINED, picture.icc_profile),
        (Base.XMLPacket, _BYTE, metadata.xmp),
        (Base.IPTCNAA, _UNDEFINED, metadata.iptc),
    ):
        if data:
            tags.tagtype[tag], tags[tag] = kind, data
    tags.save(file := io.BytesIO())
    return b"".join([file.getvalue(), *strips])
