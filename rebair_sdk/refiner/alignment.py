"""Three ways to get a reference's features into line with the image, at each scale."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk.ops import conv, fold, sample
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.resizing import cell_size
from rebair_sdk.ops.sizes import round_up, size_of
from rebair_sdk.ops.warping import sample_lanczos
from rebair_sdk.refiner import evidence
from rebair_sdk.refiner.blocks import DenseBlock, Pyramid, edge_kernel
from rebair_sdk.refiner.config import StageConfig
from rebair_sdk.refiner.inputs import MatchedReferences, RefinerInput

_CONTEXT = 32


def _used_parts(matched: MatchedReferences, multiple: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The box of each reference that is pointed at, and the points within it.

    Features of whole references could cost many times what the image's do.
    """
    references, points = matched.references, matched.points
    if matched.cut:
        yield pad_to(references.pixels, round_up(size_of(references.pixels), multiple)), points
        return
    each = zip(references.unpadded(), points.split(1), matched.confidence.split(1), strict=True)
    for reference, own, confidence in each:
        used = own.movedim(1, -1)[confidence[:, 0] > 0]
        if not len(used):
            used = torch.zeros(1, 2)
        left, top = (max(int(n) - _CONTEXT, 0) // multiple * multiple for n in used.amin(0))
        right, bottom = (int(n) + _CONTEXT for n in used.amax(0))
        part = reference[..., top:bottom, left:right]
        corner = own.new_tensor([left, top]).view(1, 2, 1, 1)
        yield pad_to(part, round_up(size_of(part), multiple)), own - corner


class Aligned(NamedTuple):
    features: list[Tensor]
    """R x C x h x w for each scale."""
    change: Tensor | None = None
    """R x 3 x H x W: what each reference proposes to add to the backbone's output."""
    coarse_changes: Tensor | None = None


def _joined(pyramids: list[list[Tensor]]) -> Aligned:
    return Aligned([torch.cat(level) for level in zip(*pyramids, strict=True)])


class PostAlignment(nn.Module):
    """Extract at each scale, then warp. Robust matches are patchy, and this hides their seams."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.config = config
        self.read = conv(3 * config.fold**2, config.channels[0])
        self.pyramid = Pyramid(config)

    def forward(self, matched: MatchedReferences, inputs: RefinerInput) -> Aligned:
        return _joined([self._align(*part) for part in _used_parts(matched, self.config.stride)])

    def _align(self, reference: Tensor, points: Tensor) -> list[Tensor]:
        levels, aligned = self.pyramid(self.read(fold([reference - 0.5], self.config.fold))), []
        for level, features in enumerate(levels):
            step = self.config.fold * 2**level
            # Each cell follows its first pixel, since the mean of two flows may point anywhere.
            warped = sample(features, points[..., ::step, ::step] / step, "nearest")
            aligned.append(fold([warped]))
        return aligned


class PreAlignment(nn.Module):
    """Warp shallow features to the nearest pixel, add the offsets left over, then extract."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.fold, width = config.fold, config.channels[0]
        self.shallow = nn.Sequential(conv(3, width), DenseBlock(width, config))
        self.read = conv((width + 3) * config.fold**2, width)
        self.pyramid = Pyramid(config)

    def forward(self, matched: MatchedReferences, inputs: RefinerInput) -> Aligned:
        confidences = [matched.confidence] if matched.cut else matched.confidence.split(1)
        parts = zip(_used_parts(matched, 1), confidences, strict=True)
        return _joined([self._align(*part, confidence) for part, confidence in parts])

    def _align(self, reference: Tensor, points: Tensor, confidence: Tensor) -> list[Tensor]:
        nearest = points.round()
        warped = sample(self.shallow(fold([reference - 0.5])), nearest, "nearest")
        return self.pyramid(self.read(fold([warped, points - nearest, confidence], self.fold)))


class PixelAlignment(nn.Module):
    """Warp the picture itself, and extract from how it compares with the backbone's output."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.config, self.widely = config, config.alignment == "bands"
        planes = evidence.WIDE_PLANES if self.widely else evidence.PLANES
        self.read = conv(planes * config.fold**2, config.channels[0], edge_kernel(config))
        self.pyramid = Pyramid(config)

    def forward(self, matched: MatchedReferences, inputs: RefinerInput) -> Aligned:
        restored, enlarged = map(matched.references.for_each, (inputs.restored, inputs.enlarged))
        own = evidence.InputBands(restored, enlarged, cell_size(float(inputs.scale[0])))
        warp = sample_lanczos if self.widely else sample
        warped = warp(matched.references.pixels, matched.points)
        found = evidence.compare(own, warped, matched.confidence, self.widely)
        levels = self.pyramid(self.read(fold([found.planes], self.config.fold)))
        return Aligned(levels, found.change, found.coarse_changes)


ALIGNMENTS = {
    "post": PostAlignment,
    "pre": PreAlignment,
    "pixels": PixelAlignment,
    "bands": PixelAlignment,
}
