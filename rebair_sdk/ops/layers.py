"""Convolutional layers, and the way into and out of the layout in which they are fastest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops.casting import Conv, TransposedConv


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """Padded so that the output has the input's size, divided by the stride."""
    return Conv(inputs, outputs, kernel, stride, (kernel - 1) // 2)


def output_conv(inputs: int, start: Sequence[float], kernel: int = 3) -> nn.Conv2d:
    """A layer whose output is `start` everywhere, until it is trained."""
    layer = conv(inputs, len(start), kernel)
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(torch.tensor(start, dtype=torch.float32))
    return layer


def fold(planes: Sequence[Tensor], factor: int = 1) -> Tensor:
    """Concatenate N x C x H x W planes and pixel-unshuffle them: channels last, autocast's type."""
    joined = torch.cat(list(planes), 1) if len(planes) > 1 else planes[0]
    device = joined.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else joined.dtype
    if factor == 1:
        return joined.to(dtype).contiguous(memory_format=torch.channels_last)
    squares = F.pixel_unshuffle(joined.to(dtype, memory_format=torch.channels_last), factor)
    return squares.contiguous(memory_format=torch.channels_last)


def unfold(features: Tensor, factor: int = 1) -> Tensor:
    """The way back from `fold`: pixel-shuffled, contiguous and in float32."""
    count, _, height, width = features.shape
    squares = features.unflatten(1, (-1, factor, factor)).permute(0, 1, 4, 2, 5, 3)
    squares = squares.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return squares.view(count, -1, height * factor, width * factor)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = conv(width, width), conv(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.second(self.first(features).relu_()), alpha=0.5)


class UNet(nn.Module):
    """Each level is (width, blocks going down, blocks coming up), at half the size of the last."""

    def __init__(self, *levels: tuple[int, int, int]) -> None:
        super().__init__()
        width, before, after = levels[0]
        self.before = nn.Sequential(*(ResidualBlock(width) for _ in range(before)))
        self.after = nn.Sequential(*(ResidualBlock(width) for _ in range(after)))
        self.deeper = UNet(*levels[1:]) if levels[1:] else None
        if levels[1:]:
            self.down = conv(width, levels[1][0], 2, 2)
            self.up = TransposedConv(levels[1][0], width, 2, 2)

    def forward(self, features: Tensor, second_level: Tensor | None = None) -> Tensor:
        """`second_level` is added to the features that enter that level."""
        features = self.before(features)
        if self.deeper is not None:
            half = self.down(features)
            half = half if second_level is None else half + second_level
            features = features + self.up(self.deeper(half))
        return self.after(features)
