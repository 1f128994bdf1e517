"""Nearest patches in VGG features, brought to sub-pixel positions."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_ccn.network import STRIDE, Branch, load_branches
from rebair_ccn.search import best_patches, unit_cells
from rebair_sdk import (
    Canvas,
    Hint,
    Match,
    Matcher,
    Size,
    inside,
    pixel_grid,
    reduce,
    sample,
    size_of,
)

WEIGHTS = Path(__file__).parent / "weights" / "ccn.safetensors"


def _shrink(scale: int) -> int:
    """A picture enlarged `scale` times loses nothing when it is this many times smaller."""
    return 1 if scale == 1 else max(2, scale // 2)


def _positions(size: Size, scale: int, device: torch.device) -> Tensor:
    """The centres of the pixels that the network sees, which cover a picture of `size`."""
    shrink = _shrink(scale)
    height, width = (-(-n // (shrink * STRIDE)) * STRIDE for n in size)
    return pixel_grid((height, width), device) * shrink + (shrink - 1) / 2


class _Picture:
    """A picture as the network sees it: reduced by `scale`, and enlarged again."""

    def __init__(self, pixels: Tensor, scale: int, network: Branch) -> None:
        self.pixels, self.scale, self._network = pixels, scale, network
        self._cells = reduce(pixels, scale)

    def features_at(self, points: Tensor) -> Tensor:
        return unit_cells(self._network(sample(self._cells, (points + 0.5) / self.scale - 0.5))[0])

    @cached_property
    def features(self) -> Tensor:
        return self.features_at(_positions(size_of(self.pixels), self.scale, self.pixels.device))


class CcnMatcher(Matcher):
    role = "robust"

    def __init__(self, weights: str | Path | None = None) -> None:
        super().__init__()
        # Softened pictures are matched at a lower size, in half the time. That was measured only
        # with the shipped weights, so others see the reference as they were trained to.
        self.softens = weights is None
        self.for_image, self.for_reference = load_branches(weights or WEIGHTS)

    def prepare_image(self, image: Tensor, scale: int) -> _Picture:
        return _Picture(image, scale if self.softens else 1, self.for_image)

    def prepare_reference(self, reference: Tensor, scale: int) -> _Picture:
        return _Picture(reference, scale if self.softens else 1, self.for_reference)

    def match(self, image: _Picture, reference: _Picture, hint: Hint) -> Match:
        canvas = Canvas(image.pixels, reference.pixels, hint)
        step = _shrink(image.scale) * STRIDE
        if hint.homography is None:
            found, _ = best_patches(image.features, reference.features)
        else:
            # VGG features change with angle and size, so they are taken after the homography.
            points = canvas.reference_points(
                _positions(canvas.size, image.scale, image.pixels.device)
            )
            exists = F.pad(
                inside(points, size_of(reference.pixels))[0, :, ::STRIDE, ::STRIDE], (1, 1, 1, 1)
            )
            features = reference.features_at(points) * exists
            found, _ = best_patches(image.features, features, reach=2 * canvas.margin // step)
        shifts = (found[None] - pixel_grid(size_of(found), found.device)) * step
        offsets = canvas.median(canvas.offsets_from_blocks(shifts - canvas.margin, step), 5)
        return canvas.to_match(canvas.polish(canvas.polish(offsets, 2, rough=True), 2))
