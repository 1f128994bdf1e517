"""LIIF's two encoders, under its checkpoints' names: N x 3 x H x W to N x C x H x W."""

import torch
from torch import Tensor, nn


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, res_scale: float) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(channels, channels), nn.ReLU(), _conv(channels, channels))
        self.res_scale = res_scale

    def forward(self, features: Tensor) -> Tensor:
        return features + self.res_scale * self.body(features)


class EdsrEncoder(nn.Module):
    def __init__(self, channels: int, blocks: int, res_scale: float) -> None:
        super().__init__()
        self.head = nn.Sequential(_conv(3, channels))
        self.body = nn.Sequential(
            *(_ResidualBlock(channels, res_scale) for _ in range(blocks)), _conv(channels, channels)
        )

    def forward(self, image: Tensor) -> Tensor:
        shallow = self.head(image)
        return shallow + self.body(shallow)


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(_conv(inputs, growth), nn.ReLU())

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.conv(features)], 1)


class _DenseBlock(nn.Module):
    def __init__(self, channels: int, layers: int, growth: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            *(_DenseLayer(channels + n * growth, growth) for n in range(layers))
        )
        self.LFF = _conv(channels + layers * growth, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.LFF(self.convs(features))


class RdnEncoder(nn.Module):
    def __init__(self, channels: int, blocks: int, layers: int, growth: int) -> None:
        super().__init__()
        self.SFENet1, self.SFENet2 = _conv(3, channels), _conv(channels, channels)
        self.RDBs = nn.ModuleList(_DenseBlock(channels, layers, growth) for _ in range(blocks))
        self.GFF = nn.Sequential(_conv(blocks * channels, channels, 1), _conv(channels, channels))

    def forward(self, image: Tensor) -> Tensor:
        shallow = self.SFENet1(image)
        features = self.SFENet2(shallow)
        return shallow + self.GFF(
            torch.cat([features := block(features) for block in self.RDBs], 1)
        )
