"""Reading JPEG files."""

import re
from contextlib import suppress
from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile

from rebair_sdk.errors import RebairError
from rebair_sdk.io import oiio_files, pillow_images
from rebair_sdk.io.arrays import damaged
from rebair_sdk.io.picture import Picture

# Those of libjpeg's warnings after which it makes pixels up.
_LOST_PIXELS = re.compile(r"premature end of data segment|bad \w+ code|instead of RST")


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    """By Pillow. It hides libjpeg's warnings, so OpenImageIO is asked whether data is missing."""
    picture, report = pillow_images.read(JpegImageFile, path, with_exif, scale), ""
    with suppress(RebairError), oiio_files.opened(path) as file:
        file.read_scanline(file.spec().height - 1, 0)
        report = file.geterror()
    if lost := _LOST_PIXELS.search(report):
        raise damaged(path, lost[0])
    return picture
