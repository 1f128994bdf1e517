"""A stage that takes its matcher's flow as it is, as the paper's do, and fuses coarse to fine."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops import conv, fold, output_conv, unfold
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.resizing import cell_size, upsample_to
from rebair_sdk.ops.sizes import Size, round_up, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.refiner.alignment import ALIGNMENTS, Aligned
from rebair_sdk.refiner.attention import ReferenceAttention
from rebair_sdk.refiner.blocks import DenseBlock, Pyramid, edge_kernel
from rebair_sdk.refiner.config import StageConfig
from rebair_sdk.refiner.evidence import Bands
from rebair_sdk.refiner.inputs import DETAIL_GAIN, MatchedReferences, RefinerInput, StageOutput

_IMAGE_PLANES = 8


class Stage(nn.Module):
    """Everything that it writes passes through layers that start at zero."""

    def __init__(self, config: StageConfig, feature_channels: int | None) -> None:
        super().__init__()
        self.config = config
        width, area, kernel = config.channels[0], config.fold**2, edge_kernel(config)
        self.borrows = config.warps_pixels
        self.coarse_bands = 2 if config.alignment == "bands" else 0
        self.read_image = conv(_IMAGE_PLANES * area, width, kernel)
        self.pyramid = Pyramid(config)
        self.alignment = ALIGNMENTS[config.alignment](config)
        self.attentions = nn.ModuleList(
            ReferenceAttention(n, config.heads) for n in config.channels
        )
        self.fusions = nn.ModuleList(
            nn.Sequential(conv(2 * n, n, 1), DenseBlock(n, config)) for n in config.channels
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(config.channels)
        )
        gates = 2 + self.coarse_bands if self.borrows else 0
        self.write_image = output_conv(width, [0] * (3 + gates) * area, kernel)
        if self.borrows:
            self.read_borrowed = conv((4 + self.coarse_bands) * area, width, 1)
        if feature_channels:
            self.read_features = output_conv(feature_channels * area, [0] * width, 1)
            self.write_features = output_conv(width, [0] * feature_channels * area, 1)

    def forward(
        self,
        inputs: RefinerInput,
        image: Tensor,
        features: Tensor | None,
        matched: MatchedReferences,
    ) -> StageOutput:
        """`image` (N x 3 x H x W) and `features` (N x C x H x W) are the result so far."""
        side, whole, references = (
            self.config.fold,
            Region(0, 0, *size_of(image)),
            matched.references,
        )
        size, cell = round_up(whole.size, self.config.stride), cell_size(float(inputs.scale[0]))
        inputs, image, matched = inputs.padded(size), pad_to(image, size), _padded(matched, size)
        levels, aligned = self._read(inputs, image, features, cell), self.alignment(matched, inputs)

        query = levels[-1]
        for level in reversed(range(1, len(levels))):
            mixed, _ = self._attend(level, query, aligned, matched)
            query = levels[level - 1] + self.ups[level - 1](self._fuse(level, query, mixed))
        mixed, shares = self._attend(0, query, aligned, matched)
        shares = upsample_to(shares, side, size)
        attention = references.sum_by_image(shares, len(image))
        if self.borrows:
            borrowed = references.sum_by_image(shares * aligned.change, len(image))
            borrowed = borrowed - attention * (image - inputs.restored)
            coarse = _mixed_coarse_changes(shares, aligned, references, len(image), cell)
            planes = [borrowed * DETAIL_GAIN, attention, coarse * DETAIL_GAIN]
            query = query + self.read_borrowed(fold(planes, side))
        fused = self._fuse(0, query, mixed)

        # Scaled by the attention paid, so that without a usable reference nothing changes.
        scaling, written = attention / DETAIL_GAIN, unfold(self.write_image(fused), side)
        change = written[:, :3] * scaling
        if self.borrows:
            change = change + written[:, 3:4] * borrowed + written[:, 4:5] * _smoothed(borrowed)
            change = change + (written[:, 5:] * coarse).sum(1, keepdim=True)
        if features is not None:
            features = whole.of(unfold(self.write_features(fused), side) * scaling)
        return StageOutput(whole.of(change), features, whole.of(shares))

    def _read(
        self, inputs: RefinerInput, image: Tensor, features: Tensor | None, cell: int
    ) -> list[Tensor]:
        changes = [to_grey(inputs.restored - inputs.enlarged), to_grey(image - inputs.restored)]
        ones = torch.ones_like(changes[0])
        planes = [
            2 * image - 1,
            *(change * DETAIL_GAIN for change in changes),
            ones,
            ones * (2 / inputs.scale.clamp(min=1) - 1).view(-1, 1, 1, 1),
            to_grey(Bands(inputs.restored, cell).detail) * DETAIL_GAIN,
        ]
        own = self.read_image(fold(planes, self.config.fold))
        if features is not None:
            padded = pad_to(features, size_of(image))
            own = own + self.read_features(fold([padded], self.config.fold))
        return self.pyramid(own)

    def _attend(
        self, level: int, query: Tensor, aligned: Aligned, matched: MatchedReferences
    ) -> tuple[Tensor, Tensor]:
        exists = F.max_pool2d(matched.confidence, self.config.fold * 2**level) > 0
        return self.attentions[level](query, aligned.features[level], exists, matched.references)

    def _fuse(self, level: int, query: Tensor, mixed: Tensor) -> Tensor:
        return query + self.fusions[level](torch.cat([query, mixed], 1))


def _padded(matched: MatchedReferences, size: Size) -> MatchedReferences:
    references, points, confidence, cut = matched
    return MatchedReferences(references, pad_to(points, size), pad_to(confidence, size), cut)


def _mixed_coarse_changes(
    shares: Tensor, aligned: Aligned, references: ReferenceBatch, images: int, cell: int
) -> Tensor:
    """N x B x H x W, where B is 0 unless the references propose any."""
    if aligned.coarse_changes is None:
        return shares.new_zeros(images, 0, *size_of(shares))
    weighted = F.avg_pool2d(shares, cell, ceil_mode=True) * aligned.coarse_changes
    return upsample_to(references.sum_by_image(weighted, images), cell, size_of(shares), "bicubic")


def _smoothed(image: Tensor) -> Tensor:
    """The part of borrowed detail that survives a slightly wrong match."""
    x = F.pad(image, (1, 1, 1, 1))
    for _ in range(2):
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:] + x[..., :-1]
    return x / 16
