"""Nearest patches in VGG features, brought to sub-pixel positions."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_ccn.network import STRIDE, Branch, load_branches
from rebair_ccn.search import best_patches, unit_cells
from rebair_sdk import Hint, Match, Matcher, SubpixelAligner
from rebair_sdk.ops import (
    Size,
    downsample_bicubic,
    inside,
    neighbours,
    pixel_grid,
    project,
    sample,
    size_of,
)
from rebair_sdk.plugin import PairBatch

WEIGHTS = Path(__file__).parent / "weights" / "ccn.safetensors"
_MEDIAN_SIDE = 5
_MARGIN_CELLS = 16
"""In pixels of the input: how far beyond the image the reference is searched."""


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
        self._cells = downsample_bicubic(pixels, scale)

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
        self.aligner = SubpixelAligner()

    def prepare_image(self, image: Tensor, scale: int) -> _Picture:
        return _Picture(image, scale if self.softens else 1, self.for_image)

    def prepare_reference(self, reference: Tensor, scale: int) -> _Picture:
        return _Picture(reference, scale if self.softens else 1, self.for_reference)

    def match(self, image: _Picture, reference: _Picture, hint: Hint) -> Match:
        """To the nearest cell of the features."""
        size, device = size_of(image.pixels), image.pixels.device
        step, margin = _shrink(image.scale) * STRIDE, 0
        if hint.homography is None:
            found, _ = best_patches(image.features, reference.features)
        else:
            # VGG features change with angle and size, so they are taken after the homography.
            margin = _MARGIN_CELLS * max(hint.scale, 4)
            canvas = size[0] + 2 * margin, size[1] + 2 * margin
            points = project(hint.homography, _positions(canvas, image.scale, device) - margin)
            exists = inside(points, size_of(reference.pixels))[0, :, ::STRIDE, ::STRIDE]
            features = reference.features_at(points) * F.pad(exists, (1, 1, 1, 1))
            found, _ = best_patches(image.features, features, reach=2 * margin // step)
        shifts = (found[None] - pixel_grid(size_of(found), device)) * step - margin
        # A median, against lone outliers.
        shifts = neighbours(shifts, _MEDIAN_SIDE).sort(2).values[:, :, _MEDIAN_SIDE**2 // 2]
        flow = F.interpolate(shifts, scale_factor=step)[..., : size[0], : size[1]]
        if hint.homography is not None:
            grid = pixel_grid(size, device)
            flow = project(hint.homography, grid + flow) - grid
        return Match(flow, torch.ones_like(flow[:, :1]))

    def match_batch(self, pairs: PairBatch) -> Match:
        return self.aligner(pairs, super().match_batch(pairs))
