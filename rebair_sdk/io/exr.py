"""OpenEXR files, which hold linear light and premultiplied alpha."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
from PIL import Image
from PIL.ExifTags import GPSTAGS, IFD, TAGS

from rebair_sdk.errors import RebairError
from rebair_sdk.io import exif, oiio_files
from rebair_sdk.io.colour_spaces import gamma_curve, profile_for
from rebair_sdk.io.metadata import Metadata, gather
from rebair_sdk.io.picture import Picture
from rebair_sdk.utils.files import utf8_name

COLOUR_ATTRIBUTES = ("chromaticities", "colorInteropID", "acesImageContainerFlag")

_CHANNELS = ("Y", "YA", "RGB", "RGBA")
# How the pixels are stored and turned, which the writer decides anew.
_STORAGE = ("oiio:", "openexr:", "compression", "Orientation", "textureformat", "wrapmodes")


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    with oiio_files.opened(path, scale) as file:
        spec = file.spec()
        if "".join(name.rpartition(".")[2].upper() for name in spec.channelnames) not in _CHANNELS:
            raise oiio_files.extra_channels(path, spec)
        pixels = oiio_files.pixels_of(file, path)
    primaries = spec.getattribute("chromaticities") or ()
    if not primaries and (space := spec.get_string_attribute("colorInteropID")):
        primaries = oiio.ColorConfig.default_colorconfig().get_chromaticities(space) or ()
    profile = profile_for(primaries, gamma_curve(1), spec.nchannels < 3)
    picture = oiio_files.picture_of(pixels, spec, path, profile)
    metadata = _metadata(spec, path) if with_exif else Metadata()
    return replace(picture, metadata=metadata, linear=True, premultiplied=picture.alpha is not None)


def _metadata(spec: oiio.ImageSpec, path: Path) -> Metadata:
    header = ((a.name, str(a.type), a.value) for a in spec.extra_attribs)
    windows = spec.x, spec.y, spec.full_x, spec.full_y, spec.full_width, spec.full_height
    return replace(
        gather(str(path), Image.Exif, {"xmp": spec.get_string_attribute("xmp")}),
        tags=oiio_files.text_tags(spec),
        exr_header=tuple(a for a in header if not a[0].startswith(_STORAGE) and a[0] != "xmp"),
        exr_windows=tuple(n / (spec.width, spec.height)[i % 2] for i, n in enumerate(windows)),
    )


def write(picture: Picture, path: Path) -> None:
    """OpenImageIO cannot write to memory, and misses a last write that fails, so it reads back."""
    pixels, metadata = picture.to_array(), picture.metadata
    height, width, channels = pixels.shape
    spec = oiio.ImageSpec(width, height, channels, "half" if pixels.itemsize == 2 else "float")
    spec.channelnames = tuple(_CHANNELS[channels - 1])
    spec.alpha_channel = -1 if picture.alpha is None else channels - 1
    if metadata.exr_windows:
        windows = [round(n * (width, height)[i % 2]) for i, n in enumerate(metadata.exr_windows)]
        spec.x, spec.y, spec.full_x, spec.full_y = windows[:4]
        spec.full_width, spec.full_height = (max(side, 1) for side in windows[4:])
    for name, kind, value in (*metadata.exr_header, *_attributes(metadata)):
        spec.attribute(name, oiio.TypeDesc(kind), value)
    file = oiio.ImageOutput.create("exr")
    assert file
    written = file.open(utf8_name(path), spec) and file.write_image(pixels)
    closed, report = file.close(), file.geterror()
    if not (written and closed and _holds(path, pixels)):
        raise OSError(report.rpartition('". ')[2] or "the disk did not take all of it")


def _holds(path: Path, pixels: Any) -> bool:
    try:
        with oiio_files.opened(path) as file:
            return np.array_equal(oiio_files.pixels_of(file, path), pixels)
    except RebairError:
        return False


def _attributes(metadata: Metadata) -> Iterator[tuple[str, str, Any]]:
    """EXR has no EXIF, so its text and numbers go in under OpenImageIO's names for them."""
    tags = metadata.tags
    groups = (
        ("", TAGS, tags),
        ("Exif:", TAGS, tags.get(IFD.Exif)),
        ("GPS:", GPSTAGS, tags.get(IFD.GPSInfo)),
    )
    for prefix, names, group in groups:
        for tag, value in (group or {}).items():
            name = prefix + names.get(tag, str(tag)).removeprefix("GPS")
            numbers = value if isinstance(value, tuple) else (value,)
            if isinstance(value, str | bytes) and (text := exif.text_of(value)).isprintable():
                yield name, "string", text
            elif prefix and numbers and all(isinstance(number, Real) for number in numbers):
                kind = f"float[{len(numbers)}]" if len(numbers) > 1 else "float"
                yield name, kind, tuple(map(float, numbers))
    if metadata.xmp:
        yield "xmp", "string", metadata.xmp.decode()
