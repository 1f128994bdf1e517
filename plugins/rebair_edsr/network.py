"""EDSR (Lim et al., 2017), with BasicSR's parameter names."""

import torch
from torch import Tensor, nn

DIV2K_MEAN = (0.4488, 0.4371, 0.4040)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, res_scale: float) -> None:
        super().__init__()
        self.conv1, self.conv2 = _conv(channels, channels), _conv(channels, channels)
        self.res_scale = res_scale

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.conv2(self.conv1(features).relu_()), alpha=self.res_scale)


class EDSR(nn.Module):
    """Enlarges N x C x H x W in 0..1 by `scale` (3 or a power of two). Nothing is clamped.

    `img_range` is the unit of the features: 255 in all published weights.
    """

    mean: Tensor

    def __init__(
        self,
        scale: int,
        channels: int,
        blocks: int,
        res_scale: float = 1.0,
        img_range: float = 255.0,
        mean: tuple[float, ...] = DIV2K_MEAN,
    ) -> None:
        super().__init__()
        self.scale, self.img_range = scale, img_range
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.conv_first = _conv(len(mean), channels)
        self.body = nn.Sequential(*(ResidualBlock(channels, res_scale) for _ in range(blocks)))
        self.conv_after_body = _conv(channels, channels)
        self.upsample = nn.Sequential()
        for factor in [3] if scale == 3 else [2] * (scale.bit_length() - 1):
            self.upsample.append(_conv(channels, channels * factor**2))
            self.upsample.append(nn.PixelShuffle(factor))
        self.conv_last = _conv(channels, len(mean))

    def deep_features(self, image: Tensor) -> Tensor:
        """The features at the input's size. Everything after them is linear."""
        image = image.contiguous(memory_format=torch.channels_last)
        shallow = self.conv_first((image - self.mean) * self.img_range)
        deep = self.conv_after_body(self.body(shallow))
        return shallow + deep

    def forward(self, image: Tensor) -> Tensor:
        output = self.conv_last(self.upsample(self.deep_features(image)))
        return output / self.img_range + self.mean
