"""From files, PIL images, arrays and tensors to pictures."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from rebair_sdk.checks import check_finite, check_values
from rebair_sdk.errors import RebairError, first_line, missing_extra
from rebair_sdk.files import PathLike, existing_file, utf8_name
from rebair_sdk.images import exif, profiles
from rebair_sdk.images.picture import Picture, check_size, to_planes

ImageLike = PathLike | Image.Image | NDArray[Any] | Tensor

_STORAGE: dict[str, type[np.number[Any]]] = {
    "uint8": np.uint8,
    "uint16": np.uint16,
    "float16": np.float16,
    "float32": np.float32,
    "float64": np.float32,
}
# Floats that reach this are light. Ringing and unclipped noise do not.
_HIGH_RANGE = 4


def as_picture(image: ImageLike | Picture, with_exif: bool = True) -> Picture:
    """Arrays are H x W [x C], tensors [1 x] C x H x W; either holds 8 or 16 bits, or 0..1."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        return read_picture(image, with_exif)
    if isinstance(image, Image.Image):
        return _from_pil(image, "The PIL image")
    if isinstance(image, np.ndarray):
        return _from_array(image, "The array")
    if not isinstance(image, Tensor):
        kind = type(image).__name__
        raise RebairError(
            f"A {kind} is not an image: give a path, an array, a tensor or a PIL image."
        )
    planes = image[0] if image.ndim == 4 and len(image) == 1 else image
    if planes.ndim != 3 or len(planes) > 4:
        raise RebairError(
            f"An image tensor is C x H x W or 1 x C x H x W, not {tuple(image.shape)}."
        )
    planes = planes.float() if planes.is_floating_point() else planes
    return _from_array(planes.detach().permute(1, 2, 0).cpu().numpy(), "The tensor")


def read_photo(path: PathLike) -> Tensor:
    """Only the colours, 1 x C x H x W in 0..1, to train or measure on."""
    return read_picture(path, with_exif=False).displayed()


def read_picture(path: PathLike, with_exif: bool = True) -> Picture:
    path = existing_file(path, "image")
    # By content, since phones and messengers give both HEIC and JPEG files the other's name.
    with path.open("rb") as raw:
        if raw.read(8).endswith(b"ftyp"):
            return _from_heic(path)
    file = _opened(path)
    try:
        spec, file_format = file.spec(), file.format_name()
        check_size((spec.height, spec.width), str(path))
        if spec.nchannels > 4 or spec.depth > 1 or spec.deep:
            raise RebairError(f"{path} has layers beyond colour and alpha, which would be lost.")
        pixels = file.read_image(oiio.UNKNOWN)
        # A truncated JPEG comes back padded with grey, and is reported only here.
        if (problem := file.geterror()) or pixels is None:
            raise _damaged(path, "cut short or damaged", problem)
    finally:
        file.close()
    stored = spec.getattribute("ICCProfile")
    profile = None if stored is None else bytes(stored)
    if profiles.mode_of(profile) == "CMYK" and pixels.dtype == np.uint8:
        # OpenImageIO has turned the inks into RGB without their profile.
        with Image.open(path) as inks:
            return _from_pil(inks, str(path))
    upright = _upright(pixels, spec.get_int_attribute("Orientation", 1))
    picture, is_exr = (
        _from_array(upright, str(path), profile, is_file=True),
        file_format == "openexr",
    )
    is_straight = spec.get_int_attribute("oiio:UnassociatedAlpha") or file_format != "tiff"
    return replace(
        picture,
        exif=exif.of_file(path, file_format) if with_exif else None,
        linear=is_exr or picture.linear,
        premultiplied=picture.alpha is not None and (is_exr or not is_straight),
        exr_header=tuple(exif.attributes_of(spec)) if is_exr else (),
    )


def software_of(path: Path) -> str:
    """What a file says that it was made with."""
    try:
        return _opened(path).spec().get_string_attribute("Software")
    except RebairError:
        return ""


def _opened(path: Path) -> oiio.ImageInput:
    options = oiio.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)
    file = oiio.ImageInput.open(utf8_name(path), options)
    if file is None:
        raise _damaged(path, "damaged or not a known format", oiio.geterror())
    return file


def _damaged(path: Path, state: str, report: str) -> RebairError:
    cause = first_line(Exception(report or "no cause given")).partition(". ")[0]
    return RebairError(f"Cannot read the image {path}: it is {state} ({cause}).")


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(pixels, flips.get(orientation, ()))


def _from_heic(path: Path) -> Picture:
    """libheif turns it upright, and gives 10 and 12 bits as 16."""
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise missing_extra(f"The HEIC file {path}", "heic", "pillow-heif") from error
    try:
        file = open_heif(path, convert_hdr_to_8bit=False)
        check_size(file.size[::-1], str(path))
        pixels = np.asarray(file)
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise _damaged(path, "damaged or not a known format", str(error)) from error
    return replace(
        _from_array(pixels, str(path), file.info.get("icc_profile")),
        exif=exif.of_bytes(file.info.get("exif") or b"", str(path)),
        premultiplied=bool(file.premultiplied_alpha),
    )


def _from_pil(image: Image.Image, name: str) -> Picture:
    check_size(image.size[::-1], name)
    tags, profile = exif.kept(image.getexif, name), image.info.get("icc_profile")
    try:
        upright = ImageOps.exif_transpose(image)
    except OSError as error:
        raise RebairError(f"{name} cannot be read: {first_line(error)}.") from error
    if profiles.mode_of(profile) == upright.mode == "CMYK":
        upright = profiles.converted_pil(upright, profile, None)
    if upright.mode not in ("L", "LA", "F") and not upright.mode.startswith("I;16"):
        upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    return replace(_from_array(np.asarray(upright), name, profile), exif=tags)


def _from_array(
    pixels: NDArray[Any], name: str, profile: bytes | None = None, is_file: bool = False
) -> Picture:
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise RebairError(
            f"{name} has the shape {pixels.shape}, not H x W x C with 1 to 4 channels."
        )
    if (storage := _STORAGE.get(pixels.dtype.name)) is None:
        raise RebairError(f"{name} holds {pixels.dtype}, not uint8, uint16 or floats in 0..1.")
    planes, linear = to_planes(pixels), False
    if pixels.dtype.kind == "f":
        (check_finite if is_file else check_values)(planes, name)
        linear = float(planes.max()) > _HIGH_RANGE
    colours = 3 if pixels.shape[2] > 2 else 1
    # A CMYK file arrives as RGB, which its profile no longer describes.
    if profiles.mode_of(profile) != ("RGB" if colours == 3 else "L"):
        profile = None
    alpha = planes[:, colours:] if pixels.shape[2] > colours else None
    return Picture(planes[:, :colours], alpha, storage, profile, linear=linear)
