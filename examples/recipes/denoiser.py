"""Train a small blind remover of noise and JPEG damage, for the add-on to train behind.

python examples/recipes/denoiser.py denoiser.safetensors

It has to be a learned one. Behind a classical filter, the add-on learns to undo that filter's
mistakes, and then harms good denoisers.
"""

import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tiny_edsr import draw_batch, load_pairs
from torch import Tensor, nn

from rebair_edsr.network import ResidualBlock
from rebair_sdk import Degradation
from rebair_sdk.muon import make_optimizers, set_rate
from rebair_sdk.pixels import to_rgb, with_channels
from rebair_sdk.training.schedule import rate_at

STEPS, RATE = 3000, 2e-3
# The degradation and the number of channels.
DAMAGE = [("noise:5-50", 3), ("noise:5-50", 1), ("jpeg:10-60", 3)]


class Denoiser(nn.Module):
    """N x C x H x W in 0..1, grey or RGB, with even sides."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 48, 4, stride=2, padding=1),
            *(ResidualBlock(48, 0.5) for _ in range(6)),
            nn.Conv2d(48, 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, image: Tensor) -> Tensor:
        centred = (4 * to_rgb(image) - 2).contiguous(memory_format=torch.channels_last)
        return image + with_channels(self.body(centred).float(), image.shape[1]) / 8


def damaged_pair(crop: Tensor, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
    damage, channels = random.choice(DAMAGE)
    clean = with_channels(crop, channels)
    return to_rgb(Degradation(damage)(clean, 1, generator)), to_rgb(clean)


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    generator = np.random.default_rng(0)
    pairs = load_pairs(Path(os.environ.get("REBAIR_DATA", "../shared")) / "data", 2)
    model = Denoiser().to(memory_format=torch.channels_last)
    optimizers = make_optimizers(model.parameters())
    for step in range(STEPS):
        set_rate(optimizers, rate_at(RATE, step, STEPS))
        crops = (damaged_pair(crop, generator) for crop in draw_batch(pairs, 2)[1].split(1))
        damaged, clean = map(torch.cat, zip(*crops, strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            loss = (model(damaged) - clean).square().mean((1, 2, 3)).sqrt().mean()
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
    save_file({name: w.contiguous() for name, w in model.state_dict().items()}, sys.argv[1])
