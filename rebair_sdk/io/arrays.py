"""From decoded samples to a picture, whichever library decoded them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.errors import RebairError
from rebair_sdk.io import profiles
from rebair_sdk.io.picture import Picture, to_planes
from rebair_sdk.io.tone_curves import HIGH_RANGE, bulk_peak
from rebair_sdk.utils.validation import check_finite, check_values

_STORAGE: dict[str, type[np.number[Any]]] = {
    "uint8": np.uint8,
    "uint16": np.uint16,
    "float16": np.float16,
    "float32": np.float32,
    "float64": np.float32,
}


def from_array(
    pixels: NDArray[Any], name: str, profile: bytes | None = None, is_file: bool = False
) -> Picture:
    """H x W [x C], with alpha last."""
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise RebairError(
            f"{name} has the shape {pixels.shape}, not H x W x C with 1 to 4 channels."
        )
    if (storage := _STORAGE.get(pixels.dtype.name)) is None:
        raise RebairError(f"{name} holds {pixels.dtype}, not uint8, uint16 or floats in 0..1.")
    planes, linear, colours = to_planes(pixels), False, 3 if pixels.shape[2] > 2 else 1
    # A CMYK file arrives as RGB, which its profile no longer describes.
    if profiles.mode_of(profile) != ("RGB" if colours == 3 else "L"):
        profile = None
    colour, alpha = planes[:, :colours], planes[:, colours:] if pixels.shape[2] > colours else None
    if pixels.dtype.kind == "f":
        (check_finite if is_file else check_values)(planes, name)
        if profile:
            linear = profiles.is_linear(profile)
        elif colour.max() > HIGH_RANGE:
            linear = bulk_peak(colour) > HIGH_RANGE
    return Picture(colour, alpha, storage, profile, linear=linear)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(pixels, flips.get(orientation, ()))


def damaged(name: object, report: object) -> RebairError:
    cause = str(report).strip().partition("\n")[0].partition(". ")[0].rstrip(".: ")
    return RebairError(
        f"Cannot read the image {name}: it is damaged or cut short ({cause or 'no cause given'})."
    )


def check_one_picture(count: int, name: object) -> None:
    if count > 1:
        raise RebairError(
            f"{name} has {count} pages or frames, of which only one would be kept: "
            "save each as a file of its own."
        )
