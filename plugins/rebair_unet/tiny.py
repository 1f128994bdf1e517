"""A U-Net that works at half and quarter size, which suits a CPU."""

import torch
from torch import Tensor, nn

SIZE_MULTIPLE = 4
_FINE, _COARSE = 48, 96


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.conv2(self.conv1(features).relu_()), alpha=0.5)


class TinyUnet(nn.Module):
    """N x 3 x H x W in 0..1, its sides multiples of 4, to the same. Nothing is clamped."""

    def __init__(self) -> None:
        super().__init__()
        self.way_in = nn.Sequential(nn.Conv2d(3, _FINE, 4, 2, 1), _Block(_FINE), _Block(_FINE))
        self.depths = nn.Sequential(
            nn.Conv2d(_FINE, _COARSE, 2, 2),
            *(_Block(_COARSE) for _ in range(3)),
            nn.ConvTranspose2d(_COARSE, _FINE, 2, 2),
        )
        self.way_out = nn.Sequential(_Block(_FINE), _Block(_FINE))
        self.correction = nn.Conv2d(_FINE, 12, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.way_in((4 * image - 2).contiguous(memory_format=torch.channels_last))
        correction = self.correction(self.way_out(fine + self.depths(fine)))
        return image + nn.functional.pixel_shuffle(correction.float(), 2) / 8
