"""PDCNet+'s convolutional parts, under the published checkpoint's names."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_VGG = ((3, 64), (64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512))
_SLICES_AT_ONCE = 2048


def act(features: Tensor) -> Tensor:
    return F.leaky_relu(features, 0.1)


def normed(inputs: int, outputs: int, padding: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=padding, dilation=dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Pyramid(nn.Module):
    """VGG-16, up to a level. Returns the last two levels' C x h x w features, in float32."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        for level, widths in enumerate(_VGG[:levels]):
            layers = [
                layer
                for a, b in pairwise(widths)
                for layer in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(True))
            ]
            self.add_module(
                f"level_{level}", nn.Sequential(*layers, nn.MaxPool2d(2 if level else 1))
            )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = image.contiguous(memory_format=torch.channels_last)
        maps = [features := level(features) for level in self.children()]
        return [one[0].float() for one in maps[-2:]]


class FlowDecoder(nn.Module):
    """Returns its last features and two channels made from them by the layer `head`."""

    def __init__(self, inputs: int, head: str) -> None:
        super().__init__()
        self.conv_0, self.conv_1, self.conv_2 = (
            normed(inputs, 128),
            normed(128, 128),
            normed(128, 96),
        )
        self.conv_3, self.conv_4 = normed(96, 64), normed(64, 32)
        self.conv0_skip, self.conv2_skip = (
            nn.Sequential(nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b))
            for a, b in ((128, 96), (96, 32))
        )
        self.head = head
        self.add_module(head, nn.Conv2d(32, 2, 3, padding=1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        a = self.conv_0(inputs)
        b = self.conv_2(act(self.conv_1(act(a)))) + self.conv0_skip(a)
        x = act(self.conv_4(act(self.conv_3(act(b)))) + self.conv2_skip(b))
        return x, self.get_submodule(self.head)(x)


def context_layers() -> list[nn.Module]:
    """Six dilated layers, and a seventh that makes a correction to the flow."""
    shapes = zip(pairwise((34, 128, 128, 128, 96, 64, 32)), (1, 2, 4, 8, 16, 1), strict=True)
    return [*(normed(a, b, d, d) for (a, b), d in shapes), nn.Conv2d(32, 2, 3, padding=1)]


class SliceReader(nn.Module):
    """Sums up each position's square slice of a 1 x S x h x w correlation in six channels."""

    def __init__(self, pools: bool) -> None:
        super().__init__()
        self.conv_0, self.conv_1, self.conv_2 = (
            normed(1, 32, 0),
            normed(32, 32, 0),
            normed(32, 16, 0),
        )
        self.predict_uncertainty, self.pools = nn.Conv2d(16, 6, 3), pools

    def forward(self, volume: Tensor) -> Tensor:
        side = math.isqrt(volume.shape[1])
        slices = volume[0].flatten(1).T.reshape(-1, 1, side, side)
        summary = torch.cat([self._read(part) for part in slices.split(_SLICES_AT_ONCE)])
        return summary.flatten(1).T.reshape(1, 6, *volume.shape[2:])

    def _read(self, slices: Tensor) -> Tensor:
        x = act(self.conv_0(slices))
        x = F.max_pool2d(x, 2) if self.pools else x
        return self.predict_uncertainty(act(self.conv_2(act(self.conv_1(x)))))


class UncertaintyDecoder(nn.Module):
    """A mixture of two Laplace distributions: their log-variances, then their logits."""

    def __init__(self, inputs: int, largest_variance: float) -> None:
        super().__init__()
        self.conv_0, self.conv_1 = normed(inputs, 32), normed(32, 16)
        self.predict_uncertainty_final, self.largest = (
            nn.Conv2d(16, 3, 3, padding=1),
            largest_variance,
        )

    def forward(self, inputs: Tensor) -> Tensor:
        raw, logits = self.predict_uncertainty_final(
            act(self.conv_1(act(self.conv_0(inputs))))
        ).split([1, 2], 1)
        variance = 2 + (self.largest - 2) * (raw - math.log(self.largest)).sigmoid()
        return torch.cat([torch.zeros_like(raw), variance.log(), logits], 1)
