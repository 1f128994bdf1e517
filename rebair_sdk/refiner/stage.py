"""One round of refinement: align each reference, then fuse them all, coarse to fine."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.config import StageConfig
from rebair_sdk.pixels import enlarge, pad_to, round_up, size_of, to_grey
from rebair_sdk.refiner.alignment import ALIGNMENTS, Aligned, Source
from rebair_sdk.refiner.attention import ReferenceAttention
from rebair_sdk.refiner.blocks import DenseBlock, Pyramid, conv, edge_kernel, folded, zero_conv
from rebair_sdk.refiner.draft import Draft, cell_size
from rebair_sdk.refiner.evidence import DETAIL_GAIN, Bands, DraftBands
from rebair_sdk.tiling import Region

_IMAGE_PLANES = 8


class Update(NamedTuple):
    image: Tensor
    """N x 3 x H x W, to add to the image."""
    features: Tensor | None
    """To add to the backbone's features."""
    shares: Tensor
    """N x R x H x W: how far each reference was heeded; the sum over R is at most 1."""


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
        self.write_image = zero_conv(width, (3 + gates) * area, kernel)
        if self.borrows:
            self.read_borrowed = conv((4 + self.coarse_bands) * area, width, 1)
        if feature_channels:
            self.read_features = zero_conv(feature_channels * area, width, 1)
            self.write_features = zero_conv(width, feature_channels * area, 1)

    def forward(
        self, draft: Draft, image: Tensor, features: Tensor | None, sources: Sequence[Source]
    ) -> Update:
        """`image` (N x 3 x H x W) and `features` (N x C x H x W) are the result so far."""
        fold, whole = self.config.fold, Region(0, 0, *size_of(image))
        size = round_up(whole.size, self.config.stride)
        restored, enlarged = pad_to(draft.restored, size), pad_to(draft.enlarged, size)
        bands = DraftBands(restored, enlarged, cell_size(draft.scale))
        added = pad_to(image - draft.restored, size)
        levels = self._read(draft, image, features, bands)
        aligned = [self.alignment(source.padded(self.config.stride), bands) for source in sources]

        query = levels[-1]
        for level in reversed(range(1, len(levels))):
            mixed, _ = self._attend(level, query, aligned)
            query = levels[level - 1] + self.ups[level - 1](self._fuse(level, query, mixed))
        mixed, shares = self._attend(0, query, aligned)
        shares = enlarge(shares, fold, size)
        heeded = shares.sum(1, keepdim=True)
        borrowed = -heeded * added
        if self.borrows:
            for share, reference in zip(shares.split(1, dim=1), aligned, strict=True):
                borrowed = borrowed + share * reference.change
            coarse = _mixed_coarse_changes(shares, aligned, bands.cell)
            planes = torch.cat([borrowed * DETAIL_GAIN, heeded, coarse * DETAIL_GAIN], 1)
            query = query + self.read_borrowed(folded(planes, fold))
        fused = self._fuse(0, query, mixed)

        # Scaled by the attention paid, so that without a usable reference nothing changes.
        licence = heeded / DETAIL_GAIN
        written = F.pixel_shuffle(self.write_image(fused).contiguous(), fold).float()
        change = written[:, :3] * licence
        if self.borrows:
            change = change + written[:, 3:4] * borrowed + written[:, 4:5] * _smoothed(borrowed)
            change = change + (written[:, 5:] * coarse).sum(1, keepdim=True)
        if features is not None:
            features = whole.of(F.pixel_shuffle(self.write_features(fused), fold) * licence)
        return Update(whole.of(change), features, whole.of(shares))

    def _read(
        self, draft: Draft, image: Tensor, features: Tensor | None, bands: Bands
    ) -> list[Tensor]:
        size = size_of(bands.detail)
        changes = [to_grey(draft.restored - draft.enlarged), to_grey(image - draft.restored)]
        ones = torch.ones_like(changes[0])
        planes = [
            2 * image - 1,
            *(c * DETAIL_GAIN for c in changes),
            ones,
            ones * (2 / max(draft.scale, 1) - 1),
        ]
        planes = [pad_to(torch.cat(planes, 1), size), to_grey(bands.detail) * DETAIL_GAIN]
        own = self.read_image(folded(torch.cat(planes, 1), self.config.fold))
        if features is not None:
            own = own + self.read_features(folded(pad_to(features, size), self.config.fold))
        return self.pyramid(own)

    def _attend(
        self, level: int, query: Tensor, aligned: Sequence[Aligned]
    ) -> tuple[Tensor, Tensor]:
        step = self.config.fold * 2**level
        references = ((a.features[level], F.max_pool2d(a.confidence, step) > 0) for a in aligned)
        return self.attentions[level](query, references)

    def _fuse(self, level: int, query: Tensor, mixed: Tensor) -> Tensor:
        return query + self.fusions[level](torch.cat([query, mixed], 1))


def _mixed_coarse_changes(shares: Tensor, aligned: Sequence[Aligned], cell: int) -> Tensor:
    """N x B x H x W, where B is 0 unless the references propose any."""
    changes = [one.coarse_changes for one in aligned if one.coarse_changes is not None]
    if not changes:
        return shares[:, :0]
    weights = F.avg_pool2d(shares, cell, ceil_mode=True)[:, :, None]
    return enlarge((weights * torch.stack(changes, 1)).sum(1), cell, size_of(shares), "bicubic")


def _smoothed(image: Tensor) -> Tensor:
    """The part of borrowed detail that survives a slightly wrong match."""
    x = F.pad(image, (1, 1, 1, 1))
    for _ in range(2):
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:] + x[..., :-1]
    return x / 16
