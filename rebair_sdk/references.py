"""References, with the work that can be done before the image is known."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rebair_sdk.checks import check_images
from rebair_sdk.errors import RebairError
from rebair_sdk.images import ImageLike, as_picture, expand_folder
from rebair_sdk.matching.locate import Keypoints, find_keypoints
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.pixels import resize, scaled, size_of, to_grey, to_rgb


class View:
    """A reference at one size, on one device, and what each matcher has made of it."""

    def __init__(self, image: Tensor) -> None:
        self.image = image
        self._prepared: dict[tuple[Matcher, int], Any] = {}

    def prepared_by(self, matcher: Matcher, scale: int) -> Any:
        if (matcher, scale) not in self._prepared:
            self._prepared[matcher, scale] = matcher.prepare_reference(self.image, scale)
        return self._prepared[matcher, scale]


class Photo:
    """One 1 x C x h x w reference. Work on it is done when it is first needed, and kept."""

    def __init__(self, image: Tensor) -> None:
        self.image = image
        self._views: dict[tuple[int, bool, torch.device], View] = {}

    @cached_property
    def keypoints(self) -> Keypoints:
        return find_keypoints(self.image)

    @cached_property
    def digest(self) -> bytes:
        pixels = self.image.contiguous().numpy()
        return hashlib.sha256(pixels.data).digest() + bytes(str(pixels.shape), "ascii")

    def view(self, level: int, grey: bool, device: torch.device) -> View:
        """In RGB, with the area halved `level` times."""
        if (level, grey, device) not in self._views:
            image = (to_grey(self.image) if grey else self.image).to(device)
            image = resize(image, scaled(size_of(image), 2 ** (-level / 2)))
            self._views[level, grey, device] = View(to_rgb(image))
        return self._views[level, grey, device]


@dataclass(frozen=True)
class PreparedReference:
    name: str
    photos: tuple[Photo, ...]
    """One for all the images of a batch, or one for each."""

    def for_image(self, index: int) -> Photo:
        return self.photos[index % len(self.photos)]


Reference = ImageLike | PreparedReference
References = Reference | Iterable[Reference] | None


def as_references(references: References) -> list[PreparedReference]:
    """Read one reference or several. A folder stands for the images in it."""
    if references is None:
        return []
    if isinstance(
        references, str | os.PathLike | Image.Image | np.ndarray | Tensor | PreparedReference
    ):
        references = [references]
    if not isinstance(references, Iterable):
        raise RebairError(f"References are a list of images, not a {type(references).__name__}.")
    found: list[PreparedReference] = []
    for item in references:
        if isinstance(item, PreparedReference):
            found.append(item)
        elif isinstance(item, str | os.PathLike):
            found += [
                PreparedReference(str(path), _photos(path, "")) for path in expand_folder(item)
            ]
        else:
            name = f"reference {len(found) + 1}"
            found.append(PreparedReference(name, _photos(item, name)))
    return found


def read_photos(photos: References) -> list[Tensor]:
    """Anything that can be a reference, as 1 x C x h x w in 0..1."""
    return [photo.image for reference in as_references(photos) for photo in reference.photos]


def _photos(image: ImageLike, name: str) -> tuple[Photo, ...]:
    batch: Sequence[ImageLike] = [image]
    if isinstance(image, Tensor) and image.ndim >= 4 and len(image) != 1:
        check_images(image, name.capitalize())
        batch = image.split(1)
    return tuple(Photo(as_picture(one).colour) for one in batch)
