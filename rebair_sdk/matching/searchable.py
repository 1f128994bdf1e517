"""An image in which others can be sought."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from rebair_sdk.matching import thumbnails
from rebair_sdk.matching.keypoints import Keypoints, find_keypoints
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import Region


class Searchable(ABC):
    """Keeps its thumbnail and its keypoints. Subclasses say where the pixels are held."""

    size: Size
    _thumbnail: Tensor | None = None
    _keypoints: Keypoints | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the thumbnail, which may be on a GPU that a worker process must not touch."""
        return {**vars(self), "_thumbnail": None}

    @abstractmethod
    def pixels(self, window: Region | None = None, device: torch.device | None = None) -> Tensor:
        """Float32 1 x C x h x w in 0..1."""

    def thumbnail(self, device: torch.device) -> Tensor:
        """It is kept in fp16, since every reference has one."""
        if self._thumbnail is None:
            self._thumbnail = thumbnails.make(self.pixels(device=device)).half()
        return self._thumbnail.to(device, torch.float32)

    def keypoints(self, device: torch.device) -> Keypoints:
        if self._keypoints is None:
            self._keypoints = find_keypoints(self.pixels(device=device))
        return self._keypoints


class SearchableTensor(Searchable):
    """A float 1 x C x h x w tensor in 0..1, which stays on its device."""

    def __init__(self, image: Tensor) -> None:
        self._image, self.size = image.detach(), size_of(image)

    def pixels(self, window: Region | None = None, device: torch.device | None = None) -> Tensor:
        return (window.of(self._image) if window else self._image).to(device, torch.float32)
