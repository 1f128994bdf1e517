"""Nearest patches in VGG features, brought to sub-pixel positions."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_ccn.network import STRIDE, Branch
from rebair_ccn.search import best_patches, unit_cells
from rebair_sdk import (
    Canvas,
    Hint,
    Match,
    Matcher,
    Size,
    inside,
    pixel_grid,
    read_weights,
    reduce,
    sample,
)

WEIGHTS = Path(__file__).parent / "weights" / "ccn-imagenet.safetensors"


def _shrink(scale: int) -> int:
    """A picture enlarged `scale` times loses nothing when it is this many times smaller."""
    return 1 if scale == 1 else max(2, scale // 2)


def _positions(size: Size, scale: int, device: torch.device) -> Tensor:
    """The centres of the pixels that the network sees, which cover a picture of `size`."""
    shrink = _shrink(scale)
    height, width = (-(-n // (shrink * STRIDE)) * STRIDE for n in size)
    return pixel_grid((height, width), device) * shrink + (shrink - 1) / 2


class _Picture:
    """A picture as soft as the image, so that like is matched with like."""

    def __init__(self, pixels: Tensor, scale: int, network: Branch) -> None:
        self.pixels, self._scale, self._network = pixels, scale, network
        self._cells = reduce(pixels, scale)

    def features_at(self, points: Tensor) -> Tensor:
        return unit_cells(self._network(sample(self._cells, (points + 0.5) / self._scale - 0.5))[0])

    @cached_property
    def features(self) -> Tensor:
        height, width = self.pixels.shape[2:]
        return self.features_at(_positions((height, width), self._scale, self.pixels.device))


class CcnMatcher(Matcher):
    role = "robust"

    def __init__(self) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.network = Branch()
        self.network.load_state_dict(read_weights(WEIGHTS))
        self.network.to(memory_format=torch.channels_last)

    def prepare_image(self, image: Tensor, scale: int) -> _Picture:
        return _Picture(image, scale, self.network)

    def prepare_reference(self, reference: Tensor, scale: int) -> _Picture:
        return _Picture(reference, scale, self.network)

    def match(self, image: _Picture, reference: _Picture, hint: Hint) -> Match:
        canvas = Canvas(image.pixels, reference.pixels, hint)
        step = _shrink(hint.scale) * STRIDE
        if hint.homography is None:
            found, _ = best_patches(image.features, reference.features)
        else:
            # VGG features change with angle and size, so they are taken after the homography.
            points = canvas.reference_points(
                _positions(canvas.size, hint.scale, image.pixels.device)
            )
            height, width = reference.pixels.shape[2:]
            exists = F.pad(inside(points, (height, width))[0, :, ::STRIDE, ::STRIDE], (1, 1, 1, 1))
            features = reference.features_at(points) * exists
            found, _ = best_patches(image.features, features, reach=2 * canvas.margin // step)
        shifts = (found[None] - pixel_grid((found.shape[1], found.shape[2]), found.device)) * step
        offsets = canvas.median(canvas.offsets_from_blocks(shifts - canvas.margin, step), 5)
        return canvas.to_match(canvas.polish(canvas.polish(offsets, 2, rough=True), 2))
