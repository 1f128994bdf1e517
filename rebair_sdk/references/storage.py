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
from rebair_sdk.io.normalization import Normalized
from rebair_sdk.io.profiles import converted
from rebair_sdk.matching.searchable import Searchable, SearchableTensor
from rebair_sdk.ops.colour import to_grey, to_rgb
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.references.pixel_store import PixelStore

_VIEW_PIXELS_KEPT = 3_000_000


class ViewFormat(NamedTuple):
    """What a reference must have in common with the image."""

    grey: bool
    device: torch.device
    profile: bytes | None = None


class ReferenceView(NamedTuple):
    image: Tensor
    """1 x 3 x h x w: a reference or a part of it."""
    cache: dict[Any, Any]
    """What each matcher has made of it."""


class ReferenceStore:
    """What references that were read together share: their pixels and their latest views."""

    def __init__(self) -> None:
        self.pixel_store, self._lock = PixelStore(), threading.Lock()
        self._views: OrderedDict[Hashable, ReferenceView] = OrderedDict()

    def __reduce__(self) -> Any:
        """A copy starts empty, and each photo that is copied with it brings its own pixels."""
        return ReferenceStore, ()

    def view(self, key: Hashable, make: Callable[[], ReferenceView]) -> ReferenceView:
        with self._lock:
            self._views[key] = view = self._views.pop(key, None) or make()
            while (
                sum(math.prod(size_of(v.image)) for v in self._views.values()) > _VIEW_PIXELS_KEPT
            ):
                self._views.popitem(last=False)
        return view


class Reference(Searchable):
    """Keeps the views that are made of it."""

    def __init__(
        self,
        size: Size,
        brightness: float,
        store: ReferenceStore | None,
        profile: bytes | None = None,
    ) -> None:
        """`brightness` is the pixels' mean, and `profile` their ICC profile."""
        self.size, self._store, self._profile = size, store, profile
        self.order = (size, brightness)
        """Sorted by this, references are summed alike whatever order they came in."""
        self._key = object()

    def view(
        self, level: float, view_format: ViewFormat, window: Region | None = None
    ) -> ReferenceView:
        """With the area halved `level` times. Views of the whole photo are kept for a while."""

        def make() -> ReferenceView:
            image = self.pixels(window, view_format.device)
            image = resize(image, scaled(size_of(image), 2 ** (-level / 2)))
            image = converted(image, self._profile, view_format.profile).to(view_format.device)
            return ReferenceView(to_rgb(to_grey(image) if view_format.grey else image), {})

        if window or not self._store:
            return make()
        # Tensors made under inference_mode cannot take part in training.
        return self._store.view(
            (self._key, level, view_format, torch.is_inference_mode_enabled()), make
        )


class TensorReference(SearchableTensor, Reference):
    def __init__(
        self, image: Tensor, store: ReferenceStore | None = None, brightness: float = 0
    ) -> None:
        SearchableTensor.__init__(self, image)
        Reference.__init__(self, self.size, brightness, store)


class StoredReference(Reference):
    """A picture that waits in the store, in the type that it was stored in."""

    def __init__(self, picture: Picture, store: ReferenceStore) -> None:
        image, profile = Normalized(picture).image, None if picture.linear else picture.icc_profile
        super().__init__(size_of(image), float(image.mean()), store, profile)
        storage = np.float32 if picture.linear else picture.storage
        self._pixel_store = store.pixel_store
        self._slot = self._pixel_store.put(Picture(image, storage=storage).to_array())

    def __getstate__(self) -> dict[str, Any]:
        """With its own pixels in place of the store, whose file is this process's."""
        stored = self._pixel_store.get(self._slot, Region(0, 0, *self.size))
        return {**super().__getstate__(), "_pixel_store": None, "_slot": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._pixel_store = state["_store"].pixel_store
        self._slot = self._pixel_store.put(state["_slot"])

    def pixels(self, window: Region | None = None, device: torch.device | None = None) -> Tensor:
        stored = self._pixel_store.get(self._slot, window or Region(0, 0, *self.size))
        # Sent as it is stored, which is a quarter of the bytes.
        planes = torch.from_numpy(stored).to(device).permute(2, 0, 1)[None]
        planes = planes.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return planes if stored.dtype.kind == "f" else planes.div_(np.iinfo(stored.dtype).max)
