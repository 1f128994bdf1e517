"""One reference photo, and the views of it that matchers get."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.io import Picture
from rebair_sdk.io.normalization import Plain
from rebair_sdk.io.profiles import converted
from rebair_sdk.matching.searchable import Searchable, SearchableTensor
from rebair_sdk.ops.colour import to_grey, to_rgb
from rebair_sdk.ops.resizing import Size, resize, scaled, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.references.pixel_store import Shelf

_VIEW_PIXELS_KEPT = 3_000_000


class Look(NamedTuple):
    """What a reference must have in common with the image."""

    grey: bool
    device: torch.device
    profile: bytes | None = None


class View(NamedTuple):
    image: Tensor
    """1 x 3 x h x w: a reference or a part of it."""
    cache: dict[Any, Any]
    """What each matcher has made of it."""


class Album:
    """What photos that were read together share: a shelf, and room for the latest views."""

    def __init__(self) -> None:
        self.shelf, self._lock = Shelf(), threading.Lock()
        self._views: OrderedDict[Hashable, View] = OrderedDict()

    def __reduce__(self) -> Any:
        """A copy starts empty, and each photo that is copied with it brings its own pixels."""
        return Album, ()

    def view(self, key: Hashable, make: Callable[[], View]) -> View:
        with self._lock:
            self._views[key] = view = self._views.pop(key, None) or make()
            while (
                sum(math.prod(size_of(v.image)) for v in self._views.values()) > _VIEW_PIXELS_KEPT
            ):
                self._views.popitem(last=False)
        return view


class BasePhoto(Searchable):
    """Keeps the views that are made of it."""

    def __init__(
        self, size: Size, brightness: float, album: Album | None, profile: bytes | None = None
    ) -> None:
        """`brightness` is the pixels' mean, and `profile` their ICC profile."""
        self.size, self._album, self._profile = size, album, profile
        self.order = (size, brightness)
        """Sorted by this, references are summed alike whatever order they came in."""
        self._key = object()

    def view(self, level: float, look: Look, window: Region | None = None) -> View:
        """With the area halved `level` times. Views of the whole photo are kept for a while."""

        def make() -> View:
            image = self.pixels(window, look.device)
            image = resize(image, scaled(size_of(image), 2 ** (-level / 2)))
            image = converted(image, self._profile, look.profile).to(look.device)
            return View(to_rgb(to_grey(image) if look.grey else image), {})

        if window or not self._album:
            return make()
        # Tensors made under inference_mode cannot take part in training.
        return self._album.view((self._key, level, look, torch.is_inference_mode_enabled()), make)


class Photo(SearchableTensor, BasePhoto):
    def __init__(self, image: Tensor, album: Album | None = None, brightness: float = 0) -> None:
        SearchableTensor.__init__(self, image)
        BasePhoto.__init__(self, self.size, brightness, album)


class ShelvedPhoto(BasePhoto):
    """A picture that waits on the album's shelf, in the type that it was stored in."""

    def __init__(self, picture: Picture, album: Album) -> None:
        image, profile = Plain(picture).image, None if picture.linear else picture.icc_profile
        super().__init__(size_of(image), float(image.mean()), album, profile)
        storage = np.float32 if picture.linear else picture.storage
        self._shelf = album.shelf
        self._slot = self._shelf.put(Picture(image, storage=storage).to_array())

    def __getstate__(self) -> dict[str, Any]:
        """With its own pixels in place of the shelf, whose file is this process's."""
        stored = self._shelf.get(self._slot, Region(0, 0, *self.size))
        return {**super().__getstate__(), "_shelf": None, "_slot": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._shelf = state["_album"].shelf
        self._slot = self._shelf.put(state["_slot"])

    def pixels(self, window: Region | None = None, device: torch.device | None = None) -> Tensor:
        stored = self._shelf.get(self._slot, window or Region(0, 0, *self.size))
        # Sent as it is stored, which is a quarter of the bytes.
        planes = torch.from_numpy(stored).to(device).permute(2, 0, 1)[None]
        planes = planes.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return planes if stored.dtype.kind == "f" else planes.div_(np.iinfo(stored.dtype).max)
