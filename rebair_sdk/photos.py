"""One reference photo, and the views of it that matchers get."""

import hashlib
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk import grain
from rebair_sdk.images import Picture
from rebair_sdk.images.picture import to_planes
from rebair_sdk.images.plain import Plain
from rebair_sdk.images.profiles import converted
from rebair_sdk.matching.keypoints import Keypoints, find_keypoints
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.pixels import Size, resize, scaled, size_of, to_grey, to_rgb
from rebair_sdk.shelf import Shelf
from rebair_sdk.tiling import Region

_VIEW_PIXELS_KEPT = 3_000_000


class Look(NamedTuple):
    """What a reference must have in common with the image."""

    grey: bool
    device: torch.device
    profile: bytes | None = None


class View:
    """A reference or a part of it, 1 x 3 x h x w, and what each matcher has made of it."""

    def __init__(self, image: Tensor, sharpness: float) -> None:
        self.image, self.sharpness = image, sharpness
        self._prepared: dict[tuple[Matcher, int], Any] = {}

    def prepared_by(self, matcher: Matcher, scale: int) -> Any:
        if (matcher, scale) not in self._prepared:
            self._prepared[matcher, scale] = matcher.prepare_reference(self.image, scale)
        return self._prepared[matcher, scale]


class Album:
    """What photos that were read together share: a shelf, and room for the latest views."""

    def __init__(self) -> None:
        self.shelf, self._lock = Shelf(), threading.Lock()
        self._views: OrderedDict[Hashable, View] = OrderedDict()

    def view(self, key: Hashable, make: Callable[[], View]) -> View:
        with self._lock:
            self._views[key] = view = self._views.pop(key, None) or make()
            while (
                sum(math.prod(size_of(v.image)) for v in self._views.values()) > _VIEW_PIXELS_KEPT
            ):
                self._views.popitem(last=False)
        return view


class Photo:
    """Work on it is done when it is first needed."""

    def __init__(self, picture: Picture, album: Album | None = None) -> None:
        image, self._album = Plain(picture).image, album or Album()
        self.size: Size = size_of(image)
        self.digest = (
            hashlib.sha256(image.contiguous().numpy().data).digest() + b"%dx%d" % self.size
        )
        self._profile = None if picture.linear else picture.icc_profile
        pixels = Picture(
            image, storage=np.float32 if picture.linear else picture.storage
        ).to_array()
        self._slot = self._album.shelf.put(pixels)

    @cached_property
    def keypoints(self) -> Keypoints:
        return find_keypoints(self.pixels())

    def pixels(self, window: Region | None = None) -> Tensor:
        """1 x C x h x w in 0..1."""
        return to_planes(self._album.shelf.get(self._slot, window or Region(0, 0, *self.size)))

    def view(self, level: int, look: Look, window: Region | None = None) -> View:
        """With the area halved `level` times. Views of the whole photo are kept for a while."""

        def make() -> View:
            image = self.pixels(window)
            is_noisy = (noise := grain.noise_level(image)) > grain.NOISY
            image = grain.denoised(image, noise) if is_noisy else image
            image = resize(image, scaled(size_of(image), 2 ** (-level / 2)))
            image = converted(image, self._profile, look.profile)
            sharpness = 0 if is_noisy else grain.sharpness(image)
            return View(to_rgb((to_grey(image) if look.grey else image).to(look.device)), sharpness)

        return make() if window else self._album.view((self._slot.start, level, look), make)
