"""One round of refinement: align each reference, then fuse them all, coarse to fine."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.config import StageConfig
from rebair_sdk.pixels import enlarge, pad_to, round_up, size_of, to_grey
from rebair_sdk.refiner.alignment import ALIGNMENTS, Source, presence, reading_kernel
from rebair_sdk.refiner.attention import ReferenceAttention
from rebair_sdk.refiner.blocks import DenseBlock, Pyramid, conv, folded, zero_conv
from rebair_sdk.refiner.draft import Draft, cell_size
from rebair_sdk.refiner.evidence import DETAIL_GAIN, Bands
from rebair_sdk.tiling import Region

_IMAGE_PLANES = 8


class Update(NamedTuple):
    image: Tensor
    """N x 3 x H x W, to add to the image."""
    features: Tensor | None
    """To add to the backbone's features."""
    shares: Tensor
    """N x R x H x W: how far each reference was heeded; the sum over R is at most 1."""


class Fusion(nn.Module):
    def __init__(self, channels: int, extra: int, config: StageConfig) -> None:
        super().__init__()
        self.attention = ReferenceAttention(channels, config.heads)
        self.mix = nn.Sequential(
            conv(2 * channels + extra, channels, 1), DenseBlock(channels, config)
        )


class Stage(nn.Module):
    """Everything that it writes passes through layers that start at zero."""

    def __init__(self, config: StageConfig, feature_channels: int | None) -> None:
        super().__init__()
        self.config = config
        width, area = config.channels[0], config.fold**2
        self.borrows = config.alignment == "pixels"
        self.read_image = conv(_IMAGE_PLANES * area, width, reading_kernel(config))
        self.pyramid = Pyramid(config)
        self.alignment = ALIGNMENTS[config.alignment](config)
        self.fusions = nn.ModuleList(
            Fusion(channels, 4 * area if self.borrows and level == 0 else 0, config)
            for level, channels in enumerate(config.channels)
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(config.channels)
        )
        self.write_image = zero_conv(
            width, (5 if self.borrows else 3) * area, reading_kernel(config)
        )
        if feature_channels:
            self.read_features = zero_conv(feature_channels * area, width, 1)
            self.write_features = zero_conv(width, feature_channels * area, 1)

    def forward(
        self, draft: Draft, image: Tensor, features: Tensor | None, sources: Sequence[Source]
    ) -> Update:
        """`image` (N x 3 x H x W) and `features` (N x C x H x W) are the result so far."""
        config, fold, whole = self.config, self.config.fold, Region(0, 0, *size_of(image))
        size = round_up(whole.size, config.stride)
        restored, enlarged, image = (
            pad_to(t, size) for t in (draft.restored, draft.enlarged, image)
        )
        sources = [source.padded(config.stride) for source in sources]
        bands = Bands(restored, cell_size(draft.scale))
        added = image - restored
        clues = [to_grey(t) * DETAIL_GAIN for t in (bands.detail, restored - enlarged, added)]
        constants = [
            torch.full_like(clues[0], value) for value in (1.0, 2 / max(draft.scale, 1) - 1)
        ]
        own = self.read_image(folded(torch.cat([2 * image - 1, *clues, *constants], 1), fold))
        if features is not None:
            own = own + self.read_features(folded(pad_to(features, size), fold))
        levels = self.pyramid(own)
        aligned = [self.alignment(source, bands) for source in sources]

        fused = None
        for level, fusion in reversed(list(enumerate(self.fusions))):
            query = levels[level] if fused is None else levels[level] + self.ups[level](fused)
            masks = (presence(source.confidence, fold * 2**level) for source in sources)
            mixed, weights = fusion.attention(
                query, zip((a.features[level] for a in aligned), masks, strict=True)
            )
            inputs = [query, mixed]
            if level == 0:
                shares = enlarge(torch.cat(weights, 1), fold, size)
                heeded = shares.sum(1, keepdim=True)
                if self.borrows:
                    borrowed = sum(
                        shares[:, i, None] * (a.change - added) for i, a in enumerate(aligned)
                    )
                    inputs.append(
                        folded(torch.cat([borrowed * DETAIL_GAIN, heeded], 1), fold).to(query.dtype)
                    )
            fused = query + fusion.mix(torch.cat(inputs, 1))

        written = F.pixel_shuffle(self.write_image(fused).contiguous(), fold).float()
        # Scaled by the attention paid, so that without a usable reference nothing changes.
        change = written[:, :3] * (heeded / DETAIL_GAIN)
        if self.borrows:
            change = change + written[:, 3:4] * borrowed + written[:, 4:] * _smoothed(borrowed)
        if features is not None:
            features = whole.of(
                F.pixel_shuffle(self.write_features(fused), fold) * (heeded / DETAIL_GAIN)
            )
        return Update(whole.of(change), features, whole.of(shares))


def _smoothed(image: Tensor) -> Tensor:
    """The part of borrowed detail that survives a slightly wrong match."""
    x = F.pad(image, (1, 1, 1, 1))
    x = x[..., 1:, :] + x[..., :-1, :]
    x = x[..., 1:, :] + x[..., :-1, :]
    x = x[..., 1:] + x[..., :-1]
    return (x[..., 1:] + x[..., :-1]) / 16
