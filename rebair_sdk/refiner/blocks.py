"""Convolutional building blocks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rebair_sdk.ops import conv
from rebair_sdk.refiner.config import StageConfig


def edge_kernel(config: StageConfig) -> int:
    """For layers that read or write pixels. A position that packs 4x4 already sees enough."""
    return 1 if config.fold == 4 else 3


class DenseBlock(nn.Module):
    """A residual dense block (Zhang et al., 2018)."""

    def __init__(self, channels: int, config: StageConfig) -> None:
        super().__init__()
        growth = max(1, round(channels * config.growth))
        widths = [channels + growth * layer for layer in range(config.dense_layers + 1)]
        self.layers = nn.ModuleList(conv(width, growth) for width in widths[:-1])
        self.merge = conv(widths[-1], channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        dense = features
        for layer in self.layers:
            dense = torch.cat([dense, layer(dense).relu_()], 1)
        return features + self.merge(dense)


class Pyramid(nn.Module):
    """Multi-scale feature extraction: one map for each of the stage's scales, finest first."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        # A strided 2x2 convolution is a pixel unshuffle and a 1x1 convolution in one.
        halve: Sequence[nn.Module] = [nn.Conv2d(a, b, 2, 2) for a, b in pairwise(config.channels)]
        self.levels = nn.ModuleList(
            nn.Sequential(entry, DenseBlock(width, config))
            for entry, width in zip([nn.Identity(), *halve], config.channels, strict=True)
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := level(features) for level in self.levels]
