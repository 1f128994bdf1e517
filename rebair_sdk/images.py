"""Pictures as users have them: files, PIL images, arrays and tensors."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from rebair_sdk.checks import check_values
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import PathLike, atomic_write, existing_file

ImageLike = PathLike | Image.Image | NDArray[Any] | Tensor

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".exr")
MOST_PIXELS = 250_000_000
"""In any picture that is read or made."""

_WITHOUT_ALPHA = (".jpg", ".jpeg")
_STORAGE: dict[str, type[np.number[Any]]] = {"uint8": np.uint8, "uint16": np.uint16}


@dataclass(frozen=True)
class Picture:
    colour: Tensor
    """1 x C x H x W, float32 in 0..1, upright; C is 1 or 3."""
    alpha: Tensor | None = None
    """1 x 1 x H x W; `colour` is not multiplied by it."""
    storage: type[np.number[Any]] = np.uint8
    """The type in which it came, and in which it is saved."""
    icc_profile: bytes | None = field(default=None, repr=False)

    def to_array(self) -> NDArray[Any]:
        """H x W x C with alpha last, in the type `storage`. Only integers are clamped."""
        planes = self.colour if self.alpha is None else torch.cat([self.colour, self.alpha], 1)
        values = planes[0].permute(1, 2, 0).cpu()
        if issubclass(self.storage, np.integer):
            values = values.clamp(0, 1).mul_(np.iinfo(self.storage).max).round_()
        return np.ascontiguousarray(values.numpy(), self.storage)


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder, by name, without hidden ones."""
    try:
        files = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise RebairError(f"Cannot read the folder {folder}: {first_line(error)}.") from error
    return sorted(path for path in files if path.suffix.lower() in SUFFIXES and not path.is_dir())


def expand_folder(path: PathLike) -> list[Path]:
    """A folder's images, of which there must be some, or else the path itself."""
    path = Path(path).expanduser()
    files = images_in(path) if path.is_dir() else [path]
    if not files:
        raise RebairError(f"The folder {path} holds no images ({', '.join(SUFFIXES)}).")
    return files


def as_picture(image: ImageLike) -> Picture:
    """Arrays are H x W [x C], tensors [1 x] C x H x W; either holds 8 or 16 bits, or 0..1."""
    if isinstance(image, str | os.PathLike):
        return read_picture(image)
    if isinstance(image, Image.Image):
        return _from_pil(image)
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


def read_picture(path: PathLike) -> Picture:
    path = existing_file(path, "image")
    options = oiio.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)
    file = oiio.ImageInput.open(str(path), options)
    if file is None:
        raise _damaged(path, "damaged or not a known format", oiio.geterror())
    try:
        spec = file.spec()
        check_size((spec.height, spec.width), str(path))
        pixels = file.read_image(oiio.UNKNOWN)
        # A truncated JPEG comes back padded with grey, and is reported only here.
        if (problem := file.geterror()) or pixels is None:
            raise _damaged(path, "cut short or damaged", problem)
    finally:
        file.close()
    profile = spec.getattribute("ICCProfile")
    upright = _upright(pixels, spec.get_int_attribute("Orientation", 1))
    return _from_array(upright, str(path), None if profile is None else bytes(profile))


def _damaged(path: Path, state: str, report: str) -> RebairError:
    cause = first_line(Exception(report or "no cause given")).partition(". ")[0]
    return RebairError(f"Cannot read the image {path}: it is {state} ({cause}).")


def check_size(size: tuple[int, int], name: str) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise RebairError(
            f"{name} has {size[1]}x{size[0]} pixels; the limit is {MOST_PIXELS // 10**6} million."
        )


def check_output_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise RebairError(f"Cannot write {path}: its name must end in {', '.join(SUFFIXES)}.")


def write_picture(picture: Picture, path: PathLike) -> None:
    """Write atomically, in the format that the suffix names, as exactly as that format allows."""
    path = Path(path).expanduser()
    check_output_name(path)
    if not picture.colour.isfinite().all():
        raise RebairError(f"{path} was not written: the result has values that are not numbers.")
    transparent = picture.alpha is not None and bool((picture.alpha < 0.999).any())
    if transparent and path.suffix.lower() in _WITHOUT_ALPHA:
        raise RebairError(f"Cannot write {path}: JPEG would lose the transparency, so use PNG.")
    pixels, profile = picture.to_array(), picture.icc_profile
    if path.suffix.lower() in (".webp", ".bmp") and picture.colour.shape[1] == 1:
        pixels, profile = np.concatenate([pixels[..., :1], pixels[..., :1], pixels], axis=2), None
    buffer = oiio.ImageBuf(pixels)
    spec = buffer.specmod()
    if pixels.shape[2] == 2:
        spec.channelnames, spec.alpha_channel = ("Y", "A"), 1
    spec.attribute("oiio:UnassociatedAlpha", 1)
    if path.suffix.lower() in (*_WITHOUT_ALPHA, ".webp"):
        spec.attribute("Compression", "webp:95" if path.suffix.lower() == ".webp" else "jpeg:95")
        spec.attribute("jpeg:subsampling", "4:4:4")
    if profile:
        spec.attribute(
            "ICCProfile", oiio.TypeDesc(f"uint8[{len(profile)}]"), np.frombuffer(profile, np.uint8)
        )
    with atomic_write(path) as temporary:
        if not buffer.write(str(temporary)):
            raise OSError(buffer.geterror().replace(str(temporary), path.name))


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(pixels, flips.get(orientation, ()))


def _from_pil(image: Image.Image) -> Picture:
    try:
        upright = ImageOps.exif_transpose(image)
    except OSError as error:
        raise RebairError(f"Cannot read the PIL image: {first_line(error)}.") from error
    if upright.mode not in ("L", "LA", "F") and not upright.mode.startswith("I;16"):
        upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    return _from_array(np.asarray(upright), "The PIL image", image.info.get("icc_profile"))


def _from_array(pixels: NDArray[Any], name: str, profile: bytes | None = None) -> Picture:
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise RebairError(
            f"{name} has the shape {pixels.shape}, not H x W x C with 1 to 4 channels."
        )
    storage = np.float32 if pixels.dtype.kind == "f" else _STORAGE.get(pixels.dtype.name)
    if storage is None:
        raise RebairError(f"{name} holds {pixels.dtype}, not uint8, uint16 or floats in 0..1.")
    planes = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))[None]
    if storage is not np.float32:
        planes /= np.iinfo(pixels.dtype).max
    else:
        check_values(planes, name)
    colours = 3 if pixels.shape[2] > 2 else 1
    # A CMYK file arrives as RGB, which its profile no longer describes.
    if profile and profile[16:20] != (b"RGB " if colours == 3 else b"GRAY"):
        profile = None
    alpha = planes[:, colours:] if pixels.shape[2] > colours else None
    return Picture(planes[:, :colours], alpha, storage, profile)
