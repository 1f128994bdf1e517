"""EXIF data. Pillow carries it, since OpenImageIO drops and misplaces tags as it writes them."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import OpenImageIO as oiio
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from rebair_sdk.errors import RebairWarning, first_line
from rebair_sdk.pixels import Size

# The other main tags describe how the file's pixels are stored and turned.
_ABOUT_THE_PHOTO = {
    *(Base.ImageDescription, Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist),
    *(Base.Copyright, Base.HostComputer, Base.DocumentName, Base.Rating, Base.RatingPercent),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit),
    *range(Base.XPTitle, Base.XPSubject + 1),
}
_LONGEST_IN_JPEG = 65_000
# Not `Image.open`, which refuses pictures that are within our limit.
_OPENERS: dict[str, Callable[[Any], Image.Image]] = {
    "jpeg": JpegImageFile,
    "png": PngImageFile,
    "webp": WebPImageFile,
}


def of_file(path: Path, file_format: str) -> bytes | None:
    """`file_format` is OpenImageIO's name."""
    with path.open("rb") as file:

        def load() -> Image.Exif:
            if file_format in _OPENERS:
                return _OPENERS[file_format](file).getexif()
            exif = Image.Exif()
            if file_format == "tiff":
                exif.load_from_fp(file)
            return exif

        return kept(load, str(path))


def kept(load: Callable[[], Image.Exif], name: str) -> bytes | None:
    """What still holds once the picture is upright and restored."""
    try:
        exif, result = load(), Image.Exif()
        result.update({tag: exif[tag] for tag in exif if tag in _ABOUT_THE_PHOTO})
        for pointer in (IFD.Exif, IFD.GPSInfo):
            if tags := {k: v for k, v in exif.get_ifd(pointer).items() if k != IFD.Interop}:
                result[pointer] = tags
        if len(result.tobytes()) > _LONGEST_IN_JPEG:
            result.get(IFD.Exif, {}).pop(Base.MakerNote, None)
        return result.tobytes() if result else None
    except Exception as error:  # Damaged tags fail in many ways, and the pixels are still good.
        message = f"The EXIF data of {name} is damaged, and is left out: {first_line(error)}."
        warnings.warn(message, RebairWarning, stacklevel=2)
        return None


def for_result(data: bytes | None, size: Size, stamp: str | None) -> bytes | None:
    """With the new size, and `stamp` added to the name of the software."""
    exif = _parsed(data or b"")
    if Base.ExifImageWidth in (tags := exif.get_ifd(IFD.Exif)):
        tags[Base.ExifImageHeight], tags[Base.ExifImageWidth] = size
    if stamp:
        exif[Base.Software] = "; ".join(filter(None, [str(exif.get(Base.Software, "")), stamp]))
    return exif.tobytes() if exif else None


def of_bytes(data: bytes, name: str) -> bytes | None:
    return kept(lambda: _parsed(data), name)


def as_attributes(data: bytes) -> list[tuple[str, str, Any]]:
    """For TIFF and EXR, which OpenImageIO writes. It parses EXIF only as part of a file."""
    with tempfile.TemporaryDirectory() as folder:
        Image.new("L", (1, 1)).save(carrier := f"{folder}/carrier.png", exif=data)
        return attributes_of(oiio.ImageBuf(carrier).spec())


def attributes_of(spec: oiio.ImageSpec) -> list[tuple[str, str, Any]]:
    """Without those about how the pixels are stored, turned and shown."""
    storage = ("oiio:", "openexr:", "compression", "Orientation", "textureformat", "wrapmodes")
    return [
        (a.name, str(a.type), a.value) for a in spec.extra_attribs if not a.name.startswith(storage)
    ]


def _parsed(data: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(data)
    return exif
