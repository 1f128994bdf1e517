"""Reading whatever users give as references."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from rebair_sdk.checks import check_images
from rebair_sdk.errors import RebairError
from rebair_sdk.images import ImageLike, as_picture, expand_folder
from rebair_sdk.photos import Album, Photo


@dataclass(frozen=True)
class PreparedReference:
    name: str
    photos: tuple[Photo, ...]
    """One for all the images of a batch, or one for each."""

    def for_image(self, index: int) -> Photo:
        return self.photos[index % len(self.photos)]


Reference = ImageLike | PreparedReference
References = Reference | Iterable[Reference] | None


def as_references(references: References, album: Album | None = None) -> list[PreparedReference]:
    """Read one reference or several. A folder stands for the images in it."""
    return list(_read_each(references, album or Album()))


def read_photos(photos: References) -> Iterator[Tensor]:
    """Anything that can be references, one at a time, as 1 x C x h x w in 0..1."""
    return (photo.pixels() for each in _read_each(photos, None) for photo in each.photos)


def _read_each(references: References, album: Album | None) -> Iterator[PreparedReference]:
    if references is None:
        return
    if isinstance(
        references, str | os.PathLike | Image.Image | np.ndarray | Tensor | PreparedReference
    ):
        references = [references]
    if not isinstance(references, Iterable):
        raise RebairError(f"References are a list of images, not a {type(references).__name__}.")
    items = (
        one
        for item in references
        for one in (expand_folder(item) if isinstance(item, str | os.PathLike) else [item])
    )
    for number, item in enumerate(items, 1):
        if isinstance(item, PreparedReference):
            yield item
        else:
            name = str(item) if isinstance(item, os.PathLike) else f"reference {number}"
            photos = (Photo(as_picture(one, with_exif=False), album) for one in _split(item, name))
            yield PreparedReference(name, tuple(photos))


def _split(image: ImageLike, name: str) -> Sequence[ImageLike]:
    if isinstance(image, Tensor) and image.ndim >= 4 and len(image) != 1:
        check_images(image, name.capitalize())
        return image.split(1)
    return [image]
