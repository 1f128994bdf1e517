"""From files, PIL images, arrays and tensors to pictures."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.WebPImagePlugin import WebPImageFile
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.io import exr, heif, jpeg, oiio_files, pillow_images, png, tiff
from rebair_sdk.io.arrays import from_array
from rebair_sdk.io.file_objects import BinaryFile, is_file_object, on_disk, paths_of
from rebair_sdk.io.folders import is_video
from rebair_sdk.io.picture import Picture
from rebair_sdk.utils.files import PathLike, existing_file, utf8_name

ImageLike = PathLike | BinaryFile | Image.Image | NDArray[Any] | Tensor

# By content, since phones and messengers give both HEIC and JPEG files the other's name.
_READERS: dict[bytes, Callable[[Path, bool, float], Picture]] = {
    b"\xff\xd8": jpeg.read,
    b"RIFF....WEBP": partial(pillow_images.read, WebPImageFile),
    b"GIF8": partial(pillow_images.read, GifImageFile),
    b"BM": partial(pillow_images.read, BmpImageFile),
    b"\x89PNG": png.read,
    b"II[*+]\0|MM\0[*+]": tiff.read,
    b"v/1\x01": exr.read,
    b"....ftyp": heif.read,
    b"": oiio_files.read,
}
# These open as TIFF or JPEG, and would give only their preview, or one of their views.
_RAW_SUFFIXES = ".3fr .arw .cr2 .dcr .dng .erf .iiq .kdc .mos .nef .nrw .pef .sr2 .srf .srw".split()  # noqa: SIM905


def as_picture(image: ImageLike | Picture, with_exif: bool = True, scale: float = 1) -> Picture:
    """Arrays are H x W [x C], tensors [1 x] C x H x W; either holds 8 or 16 bits, or 0..1."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        return read_picture(image, with_exif, scale)
    if is_file_object(image):
        return read_picture(image, with_exif, scale)
    if isinstance(image, Image.Image):
        return pillow_images.from_pil(image, with_exif, scale)
    if isinstance(image, np.ndarray):
        return from_array(image, "The array")
    if not isinstance(image, Tensor):
        kind = type(image).__name__
        raise RebairError(
            f"A {kind} is not an image: give a path, a file, an array, a tensor or a PIL image."
        )
    planes = image[0] if image.ndim == 4 and len(image) == 1 else image
    if planes.ndim != 3 or len(planes) > 4:
        raise RebairError(
            f"An image tensor is C x H x W or 1 x C x H x W, not {tuple(image.shape)}."
        )
    planes = planes.float() if planes.is_floating_point() else planes
    return from_array(planes.detach().permute(1, 2, 0).cpu().numpy(), "The tensor")


def read_photo(path: PathLike) -> Tensor:
    """Only the colours, 1 x C x H x W in 0..1, to train or measure on."""
    return read_picture(path, with_exif=False).displayed()


def read_picture(path: PathLike | BinaryFile, with_exif: bool = True, scale: float = 1) -> Picture:
    """A file that would be too large at `scale` is refused before it is decoded."""
    if is_file_object(path):
        with on_disk(path) as copy:
            return replace(read_picture(copy, with_exif, scale), originals=paths_of(path))
    path = existing_file(cast(PathLike, path), "image")
    utf8_name(path)
    if path.suffix.lower() in _RAW_SUFFIXES:
        raise RebairError(f"{path} is a camera's raw file: develop it to TIFF or JPEG first.")
    if is_video(path):
        raise RebairError(
            f"{path} is a video, where a photo is needed: export a frame from it, or restore it "
            "with `rebair restore` or `rebair_sdk.video`."
        )
    if path.suffix.lower() == ".mpo":
        raise RebairError(f"{path} holds several views: save each as a file of its own.")
    with path.open("rb") as file:
        start = file.read(16)
    read = next(read for begins, read in _READERS.items() if re.match(begins, start, re.S))
    return replace(read(path, with_exif, scale), originals=(path.resolve(),))
