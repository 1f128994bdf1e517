"""The shipped classifier's network, which also tells how strong each kind of damage is."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops.degradations import BLUR_SHAPES, COLOUR_AXES, mix_channels
from rebair_srtta.damage import KINDS

STRENGTH_FLOORS = torch.tensor([0.3, 3 / 255, 3 / 255, 0.05, 0.01, 0.5, 0.5])
"""The network gives log(1 + strength / floor), so that faint damage does not rule its loss."""
_OUTPUTS = [len(KINDS), len(STRENGTH_FLOORS), len(BLUR_SHAPES)]


class DamageNetwork(nn.Module):
    """N x 3 x 64 x 64 in 0..1 to logits of `KINDS`, `Strengths`, and logits of `BLUR_SHAPES`."""

    def __init__(self) -> None:
        super().__init__()
        self.body = timm.create_model(
            "resnet10t",
            in_chans=6,
            stem_width=24,
            channels=(48, 64, 64, 96),
            global_pool="catavgmax",
            num_classes=sum(_OUTPUTS),
        )

    def forward(self, tiles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.autocast(tiles.device.type, enabled=False):
            planes = mix_channels(COLOUR_AXES, tiles - 0.5)
            # Damage lives in differences of a grey level or two, which bf16 would round away.
            fine = planes - F.avg_pool2d(F.pad(planes, (1, 1, 1, 1), "replicate"), 3, 1)
            planes = torch.cat([2 * planes, (128 * fine).asinh() / 2], 1)
        output = self.body(planes.contiguous(memory_format=torch.channels_last)).float()
        kinds, levels, shapes = output.split(_OUTPUTS, dim=1)
        return kinds, levels + 1, shapes
