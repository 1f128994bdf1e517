"""A U-Net that corrects a bicubic enlargement by any factor. It is not told the damage."""

import math

import torch
from torch import Tensor, nn

from rebair_sdk import ops
from rebair_sdk.ops import Size
from rebair_unet.restraint import share_to_keep

LARGEST_SCALE = 8
"""It was trained up to this. Bicubic does the rest."""

_STRIDE = 16
_LEAST_ENLARGEMENT = 1.2
"""From here on, most of a correction is sharpening, which belongs at edges alone."""


class BlindUnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = ops.conv(4 * 2**2, 48)
        self.body = ops.UNet((48, 2, 2), (96, 2, 2), (128, 2, 2), (160, 1, 0))
        self.write = ops.output_conv(48, [0] * 3 * 2**2)
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Tensor, size: Size) -> Tensor:
        """N x 3 x h x w in 0..1 to N x 3 x `size`, unclamped."""
        own = ops.size_of(image)
        asked = math.sqrt(math.prod(size) / math.prod(own))
        scale = min(max(asked, 1), LARGEST_SCALE)
        enlarged = ops.resize(image, size if scale == asked else ops.scaled(own, scale))
        restored = self.correct(enlarged, image.new_full((1,), scale))
        if scale < _LEAST_ENLARGEMENT:
            restored = enlarged.lerp(restored, share_to_keep(enlarged, restored - enlarged))
        return ops.resize(restored, size)

    def correct(self, enlarged: Tensor, scales: Tensor) -> Tensor:
        """N x 3 x H x W, and how many times each was enlarged (N, or 1 for all)."""
        height, width = ops.size_of(enlarged)
        padded = ops.pad_to(enlarged, ops.round_up((height, width), _STRIDE))
        level = (2 / scales - 1).view(-1, 1, 1, 1).expand_as(padded[:, :1])
        written = self.write(self.body(self.read(ops.fold([4 * padded - 2, level], 2))))
        return enlarged.add(ops.unfold(written, 2)[..., :height, :width], alpha=1 / 8)
