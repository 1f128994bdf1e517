"""A small network that decides how far to believe each clue, and where surfaces end."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_flow.clues import FIRST_WEIGHTS, PLANES, Array, Clues
from rebair_sdk import size_of, smooth_step

_WIDTH, _DEEP_WIDTH, _ITERATIONS, _LONGEST_STEP = 32, 48, 12, 2.0


def _block(channels: int, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation),
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, channels, 1),
    )


class Verdict(NamedTuple):
    offsets: Tensor
    """2 x h x w."""
    shares: Tensor
    """2 x h x w: how much of the reference's detail to take, as it is and softened."""

    @property
    def array(self) -> Array:
        """The offsets as a canvas takes them."""
        return self.offsets.detach().permute(1, 2, 0).contiguous().numpy()


class Aligner(nn.Module):
    """It only weighs equations, so it cannot invent a motion that no clue suggests."""

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Conv2d(PLANES, _WIDTH, 1)
        self.before, self.after = _block(_WIDTH), _block(_WIDTH)
        self.down = nn.Conv2d(_WIDTH, _DEEP_WIDTH, 3, 2, 1)
        self.depths = nn.ModuleList(_block(_DEEP_WIDTH, dilation) for dilation in (1, 2, 4))
        self.up = nn.Conv2d(_DEEP_WIDTH, _WIDTH, 1)
        self.write = nn.Conv2d(_WIDTH, len(FIRST_WEIGHTS) + 2, 1)
        nn.init.zeros_(self.write.weight)
        self.write.bias = nn.Parameter(torch.tensor([*FIRST_WEIGHTS, 1, 1]).log())
        self.gate = nn.Conv2d(_WIDTH, 2, 1)
        nn.init.zeros_(self.gate.weight)
        self.gate.bias = nn.Parameter(torch.tensor([0.3, 0.2]))

    def forward(self, clues: Clues) -> Verdict:
        features = self._features(clues)
        weights, shares = (
            head(features)[0].float().cpu().contiguous() for head in (self.write, self.gate)
        )
        weights = weights.clamp(-9, 6).exp()
        terms = (weights[:-2, None] * clues.equations).sum(0)
        step = smooth_step(clues.offsets, terms, weights[-2:], _ITERATIONS)
        return Verdict(clues.offsets + step.clamp(-_LONGEST_STEP, _LONGEST_STEP), shares)

    def _features(self, clues: Clues) -> Tensor:
        planes = clues.planes[None].to(self.read.weight.device, memory_format=torch.channels_last)
        fine = self.read(planes).relu_()
        fine = fine + self.before(fine)
        coarse = self.down(fine)
        for block in self.depths:
            coarse = coarse + block(coarse)
        fine = fine + F.interpolate(self.up(coarse), size_of(fine))
        return fine + self.after(fine)
