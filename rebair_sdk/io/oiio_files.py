"""Reading through OpenImageIO, which keeps the 16-bit colour and the floats that Pillow cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import OpenImageIO as oiio
from numpy.typing import NDArray
from PIL.ExifTags import Base

from rebair_sdk.errors import RebairError
from rebair_sdk.io import exif
from rebair_sdk.io.arrays import check_one_picture, damaged, from_array, upright
from rebair_sdk.io.folders import READ_SUFFIXES
from rebair_sdk.io.metadata import Metadata
from rebair_sdk.io.picture import Picture, check_size
from rebair_sdk.utils.files import utf8_name

# Their further pictures are the layers of the first, its other sizes or its gain map.
_WHOLE_IN_FIRST = ("psd", "ico", "jpeg")
_TEXT_TAGS = (
    *(Base.ImageDescription, Base.Artist, Base.Copyright),
    *(Base.Make, Base.Model, Base.Software),
)


@contextmanager
def opened(path: Path, scale: float = 1) -> Iterator[oiio.ImageInput]:
    """Refuses, from the header, what is too large or would be lost."""
    options = oiio.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)
    if (file := oiio.ImageInput.open(utf8_name(path), options)) is None:
        report = oiio.geterror()
        if path.suffix.lower() not in READ_SUFFIXES or "support" in report:
            raise RebairError(
                f"Cannot read {path}: this kind of {path.suffix[1:].upper() or 'unnamed'} file "
                "is not supported, so export it as PNG or an RGB TIFF."
            )
        raise damaged(path, report)
    try:
        spec = file.spec()
        check_size((spec.height, spec.width), str(path), scale)
        if spec.depth > 1 or spec.deep:
            raise RebairError(f"{path} has depth, which would be lost: flatten it first.")
        if file.format_name() not in _WHOLE_IN_FIRST:
            check_one_picture(_pages(file), path)
        yield file
    finally:
        file.close()


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    """Any format that has no reader of its own."""
    with opened(path, scale) as file:
        spec, is_radiance = file.spec(), file.format_name() == "hdr"
        picture = picture_of(pixels_of(file, path), spec, path, embedded_profile(spec))
    metadata = Metadata(text_tags(spec)) if with_exif else Metadata()
    return replace(picture, linear=is_radiance or picture.linear, metadata=metadata)


def pixels_of(file: oiio.ImageInput, path: Path, colours: int | None = None) -> NDArray[Any]:
    """As stored. Beyond `colours` channels, by default 1 or 3, there may only be alpha."""
    spec = file.spec()
    colours = colours or (3 if spec.nchannels > 2 else 1)
    if spec.nchannels != colours and (spec.nchannels, spec.alpha_channel) != (colours + 1, colours):
        raise extra_channels(path, spec)
    pixels = file.read_image(oiio.UNKNOWN)
    if (problem := file.geterror()) or pixels is None:
        raise damaged(path, problem)
    return pixels


def extra_channels(path: Path, spec: oiio.ImageSpec) -> RebairError:
    return RebairError(
        f"{path} has channels beyond colour and alpha ({', '.join(spec.channelnames[:9])}), "
        "which would be lost: save it without them."
    )


def picture_of(
    pixels: NDArray[Any], spec: oiio.ImageSpec, path: Path, profile: bytes | None
) -> Picture:
    turned = upright(pixels, spec.get_int_attribute("Orientation", 1))
    return from_array(turned, str(path), profile, is_file=True)


def embedded_profile(spec: oiio.ImageSpec) -> bytes | None:
    stored = spec.getattribute("ICCProfile")
    return None if stored is None else bytes(stored)


def text_tags(spec: oiio.ImageSpec) -> exif.Tags:
    values = {tag: spec.get_string_attribute(tag.name) for tag in _TEXT_TAGS}
    return {tag: value.encode() for tag, value in values.items() if value}


def _pages(file: oiio.ImageInput) -> int:
    """Without a TIFF's previews."""
    index, pages = 1, 1
    while file.seek_subimage(index, 0):
        pages += not file.spec().get_int_attribute("tiff:subfiletype") & 1
        index += 1
    file.geterror()
    file.seek_subimage(0, 0)
    return pages
