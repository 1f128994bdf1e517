"""Train `tiny-denoise`, `tiny-jpeg` or `tiny-real-x4` on $REBAIR_DATA/data/{train,singles}.

python examples/recipes/small_backbones.py tiny-denoise tiny-denoise.safetensors
python examples/recipes/small_backbones.py tiny-jpeg tiny-jpeg.safetensors
python examples/recipes/small_backbones.py tiny-real-x4 tiny-real-x4.safetensors

`tiny-jpeg` starts from the shipped `tiny-denoise`, and `tiny-real-x4` from `tiny-edsr-x4`.
"""

import os
import random
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from tiny_edsr import BLOCKS, CHANNELS, collapsed_forward, draw_batch, in_units, load_pairs
from torch import Tensor

from rebair_edsr.network import EDSR
from rebair_sdk import wrap
from rebair_sdk.data import Degradation
from rebair_sdk.ops import to_rgb, with_channels
from rebair_sdk.plugin import make_optimizers, set_rate
from rebair_sdk.training.schedule import rate_at
from rebair_unet.tiny import TinyUnet

GREY_SHARE, COLLAPSED_SHARE = 0.3, 0.85


class Recipe(NamedTuple):
    start: str | None
    steps: int
    rate: float
    damage: dict[str, float]
    """Degradations, and how often each is drawn."""


RECIPES = {
    "tiny-denoise": Recipe(None, 3000, 2e-3, {"noise:0-10": 0.15, "noise:10-55": 0.85}),
    "tiny-jpeg": Recipe("tiny-denoise", 2000, 2e-3, {"jpeg:5-40": 0.7, "jpeg:40-98": 0.3}),
    "tiny-real-x4": Recipe(
        "tiny-edsr-x4",
        2500,
        1.5e-3,
        {
            "bicubic": 0.2,
            "noise:0-6,jpeg:70-98": 0.25,
            "blur:0.3-2.5,bicubic,noise:0-8,jpeg:50-98": 0.2,
            "noise:2-20": 0.05,
            "noise:0-30,bicubic,jpeg:20-70": 0.3,
        },
    ),
}


def damaged_pair(crop: Tensor, recipe: Recipe, scale: int, generator: np.random.Generator) -> tuple:
    (text,) = random.choices(list(recipe.damage), list(recipe.damage.values()))
    clean = with_channels(crop, 1 if random.random() < GREY_SHARE / scale else 3)
    return to_rgb(Degradation(text)(clean, scale, generator)), to_rgb(clean)


def train(name: str, output: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    recipe, generator = RECIPES[name], np.random.default_rng(0)
    scale, crop_scale = (4, 4) if name.endswith("x4") else (1, 2)
    pairs = load_pairs(Path(os.environ.get("REBAIR_DATA", "../shared")) / "data", crop_scale)
    model = TinyUnet() if scale == 1 else EDSR(scale, CHANNELS, BLOCKS, img_range=1.0)
    units = 1 if scale == 1 else 255
    if recipe.start:
        model.load_state_dict(in_units(wrap(recipe.start).backbone.module.state_dict(), 1 / units))
    optimizers = make_optimizers(model.to(memory_format=torch.channels_last).parameters())
    for step in range(recipe.steps):
        crops = draw_batch(pairs, crop_scale)[1].split(1)
        damaged, clean = zip(
            *(damaged_pair(c, recipe, scale, generator) for c in crops), strict=True
        )
        with torch.autocast("cpu", torch.bfloat16):
            collapses = scale > 1 and step < COLLAPSED_SHARE * recipe.steps
            images = torch.cat(damaged)
            restored = collapsed_forward(model, images) if collapses else model(images)
        loss = ((restored - torch.cat(clean)).square().mean((1, 2, 3)) + 1e-6).sqrt().mean()
        model.zero_grad()
        loss.backward()
        set_rate(optimizers, rate_at(recipe.rate, step, recipe.steps))
        for optimizer in optimizers:
            optimizer.step()
        if (step + 1) % 500 == 0:
            print(f"step {step + 1}: loss {loss.item():.5f}", flush=True)
            state = in_units(model.state_dict(), units)
            save_file({key: w.half().contiguous() for key, w in state.items()}, output)


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
