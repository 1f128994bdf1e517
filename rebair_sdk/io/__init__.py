"""Pictures as users have them: files, PIL images, arrays and tensors."""

from rebair_sdk.io.folders import SUFFIXES, expand_folder, images_in
from rebair_sdk.io.picture import Picture, check_size
from rebair_sdk.io.reading import ImageLike, as_picture, read_photo, read_picture
from rebair_sdk.io.writing import check_output_name, check_writable, lossless_suffix, write_picture

__all__ = [
    "SUFFIXES",
    "ImageLike",
    "Picture",
    "as_picture",
    "check_output_name",
    "check_size",
    "check_writable",
    "expand_folder",
    "images_in",
    "lossless_suffix",
    "read_photo",
    "read_picture",
    "write_picture",
]
