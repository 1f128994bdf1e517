"""HEIC and AVIF, which share their container with videos and some cameras' raw files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from rebair_sdk.errors import RebairError, missing_extra
from rebair_sdk.io import exif, pillow_images
from rebair_sdk.io.arrays import check_one_picture, damaged, from_array
from rebair_sdk.io.colour_spaces import profile_for_codes
from rebair_sdk.io.metadata import Metadata, gather, optional, parsed_exif
from rebair_sdk.io.picture import Picture, check_size

_HEADER_BYTES = 2**16


def read(path: Path, with_exif: bool, scale: float) -> Picture:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    brands = header[8 : int.from_bytes(header[:4])]
    if re.search(b"avi[fs]", brands):
        return _avif(path, header, with_exif, scale)
    if re.search(b"hei[cxms]|m[is]f1", brands):
        return _heic(path, with_exif, scale)
    raise RebairError(f"{path} is a video or a camera's raw file: export a picture from it.")


def _avif(path: Path, header: bytes, with_exif: bool, scale: float) -> Picture:
    picture = pillow_images.read(AvifImageFile, path, with_exif, scale)
    # Pillow neither applies nor reports these numbers. The main picture's come first.
    if picture.icc_profile or not (codes := re.search(b"colrnclx.(.).(.)", header, re.S)):
        return picture
    grey = picture.colour.shape[1] == 1
    profile = profile_for_codes(ord(codes[1]), ord(codes[2]), grey, str(path))
    return replace(picture, icc_profile=profile)


def _heic(path: Path, with_exif: bool, scale: float) -> Picture:
    """libheif turns it upright, and gives 10 and 12 bits as 16."""
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise missing_extra(f"The HEIC file {path}", "heic", "pillow-heif") from error
    name = str(path)
    try:
        file = open_heif(path, convert_hdr_to_8bit=False)
        check_size(file.size[::-1], name, scale)
        check_one_picture(len(file), path)
        pixels, info = np.asarray(file), file.info
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise damaged(path, error) from error
    profile, grey = info.get("icc_profile"), file.mode[0] != "R"
    if not profile and (codes := info.get("nclx_profile")):
        numbers = codes["color_primaries"], codes["transfer_characteristics"]
        profile = profile_for_codes(*numbers, grey, name)
    with optional("EXIF", name):
        profile = profile or exif.stated_profile(parsed_exif(info.get("exif")), grey)
    metadata = (
        gather(name, lambda: parsed_exif(info.get("exif")), info) if with_exif else Metadata()
    )
    return replace(
        from_array(pixels, name, profile),
        metadata=metadata,
        premultiplied=bool(file.premultiplied_alpha),
    )
