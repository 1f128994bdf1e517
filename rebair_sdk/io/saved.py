"""Looking at a file that `write_picture` wrote, without the memory to hold its pixels."""

from pathlib import Path

from PIL import Image
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from rebair_sdk.io import oiio_files, pillow_images, tiff
from rebair_sdk.io.arrays import damaged
from rebair_sdk.io.pillow_images import Opener

# Not OpenImageIO, which lets XMP's name for the software replace that of EXIF.
_OPENERS: dict[str, Opener] = {
    ".png": PngImageFile,
    ".jpg": JpegImageFile,
    ".jpeg": JpegImageFile,
    ".webp": WebPImageFile,
}


def software_of(path: Path) -> str:
    """What a file says that it was made with."""
    try:
        if (suffix := path.suffix.lower()) in _OPENERS:
            with pillow_images.opened(_OPENERS[suffix], path) as image:
                return str(Image.Image.getexif(image).get(Base.Software, ""))
        if suffix in (".tif", ".tiff"):
            with path.open("rb") as raw:
                return str(tiff.directory(raw)[0].get(Base.Software, ""))
        with oiio_files.opened(path) as file:
            return file.spec().get_string_attribute("Software")
    except Exception:  # Somebody else's file may be anything.
        return ""


def check_whole(path: Path) -> None:
    """By its last row. A WebP file that is cut short shows no software in the first place."""
    if path.suffix.lower() == ".webp":
        return
    with oiio_files.opened(path) as file:
        row = file.read_scanline(file.spec().y + file.spec().height - 1, 0)
        if (problem := file.geterror()) or row is None:
            raise damaged(path, problem)
