"""Three ways to get a reference's features into line with the image, at each scale."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk.config import StageConfig
from rebair_sdk.matching.geometry import sample, sample_sharply
from rebair_sdk.pixels import pad_to, round_up, size_of
from rebair_sdk.refiner import evidence
from rebair_sdk.refiner.blocks import DenseBlock, Pyramid, conv, edge_kernel, folded

_CONTEXT = 32


class Source(NamedTuple):
    """One reference, matched."""

    reference: Tensor
    """N x 3 x h x w in 0..1."""
    points: Tensor | None
    """N x 2 x H x W: where each pixel lies in the reference. None once it has been warped."""
    confidence: Tensor
    """N x 1 x H x W in 0..1."""
    cut: bool = False
    """The reference is used whole, so that no crop's result depends on the others in its batch."""
    repeats: int | None = None
    """The number of an earlier source, if this is another match in the same reference."""

    def warped(self, sharply: bool = False) -> Tensor:
        if self.points is None:
            return self.reference
        return (sample_sharply if sharply else sample)(self.reference, self.points)

    def padded(self, multiple: int) -> "Source":
        size = round_up(size_of(self.confidence), multiple)
        if self.points is None:
            return Source(pad_to(self.reference, size), None, pad_to(self.confidence, size))
        return self._replace(
            points=pad_to(self.points, size), confidence=pad_to(self.confidence, size)
        )

    def used_part(self, multiple: int) -> tuple[Tensor, Tensor]:
        """The box of the reference that is pointed at, and the points within it."""
        assert self.points is not None
        if self.cut:
            return pad_to(self.reference, round_up(size_of(self.reference), multiple)), self.points
        used = self.points.movedim(1, -1)[self.confidence[:, 0] > 0]
        if not len(used):
            used = torch.zeros(1, 2)
        left, top = (max(int(n) - _CONTEXT, 0) // multiple * multiple for n in used.amin(0))
        right, bottom = (int(n) + _CONTEXT for n in used.amax(0))
        part = self.reference[..., top:bottom, left:right]
        corner = self.points.new_tensor([left, top]).view(1, 2, 1, 1)
        return pad_to(part, round_up(size_of(part), multiple)), self.points - corner


class Aligned(NamedTuple):
    features: list[Tensor]
    confidence: Tensor
    change: Tensor | None = None
    """N x 3 x H x W: what the reference proposes to add to the backbone's output."""
    coarse_changes: Tensor | None = None


class PostAlignment(nn.Module):
    """Extract at each scale, then warp. Robust matches are patchy, and this hides their seams."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.config = config
        self.read = conv(3 * config.fold**2, config.channels[0])
        self.pyramid = Pyramid(config)

    def forward(self, source: Source, own: evidence.DraftBands) -> Aligned:
        reference, points = source.used_part(self.config.stride)
        levels = self.pyramid(self.read(folded(reference - 0.5, self.config.fold)))
        aligned = []
        for level, features in enumerate(levels):
            step = self.config.fold * 2**level
            # Each cell follows its first pixel, since the mean of two flows may point anywhere.
            centres = points[..., ::step, ::step] / step
            aligned.append(sample(features, centres, "nearest").to(features.dtype))
        return Aligned(aligned, source.confidence)


class PreAlignment(nn.Module):
    """Warp shallow features to the nearest pixel, add the offsets left over, then extract."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.fold, width = config.fold, config.channels[0]
        self.shallow = nn.Sequential(conv(3, width), DenseBlock(width, config))
        self.read = conv((width + 3) * config.fold**2, width)
        self.pyramid = Pyramid(config)

    def forward(self, source: Source, own: evidence.DraftBands) -> Aligned:
        reference, points = source.used_part(1)
        nearest = points.round()
        warped = sample(self.shallow(folded(reference - 0.5, 1)), nearest, "nearest")
        planes = torch.cat([warped, points - nearest, source.confidence], 1)
        return Aligned(self.pyramid(self.read(folded(planes, self.fold))), source.confidence)


class PixelAlignment(nn.Module):
    """Warp the picture itself, and extract from how it compares with the backbone's output."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.fold, self.widely = config.fold, config.alignment == "bands"
        planes = evidence.WIDE_PLANES if self.widely else evidence.PLANES
        self.read = conv(planes * config.fold**2, config.channels[0], edge_kernel(config))
        self.pyramid = Pyramid(config)

    def forward(self, source: Source, own: evidence.DraftBands) -> Aligned:
        found = evidence.compare(own, source.warped(self.widely), source.confidence, self.widely)
        levels = self.pyramid(self.read(folded(found.planes, self.fold)))
        return Aligned(levels, source.confidence, found.change, found.coarse_changes)


ALIGNMENTS = {
    "post": PostAlignment,
    "pre": PreAlignment,
    "pixels": PixelAlignment,
    "bands": PixelAlignment,
}
