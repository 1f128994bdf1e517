"""Train `tiny-edsr-x4` or `tiny-edsr-x2` on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/tiny_edsr.py 4 10000 first.safetensors --collapsed 0.95
python examples/recipes/tiny_edsr.py 4 3000 tiny-edsr-x4.safetensors --start first.safetensors
python examples/recipes/tiny_edsr.py 2 7000 tiny-edsr-x2.safetensors --start first.safetensors

Collapsed steps are fast but teach the wrong border, so the shipped models end with a run of none.
"""

import argparse
import os
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from rebair_edsr.network import EDSR
from rebair_sdk.training.schedule import rate_at
from rebair_sdk.utils.optim import make_optimizers, set_rate

CHANNELS, BLOCKS = 32, 12
BATCH, CROP, RATE = 16, 32, 2e-3


def load_pairs(data: Path, scale: int) -> list[tuple[Tensor, Tensor]]:
    """(small, sharp) pairs, 3 x H x W in 8 bits: each photo at its own size and at 70%."""
    pairs = []
    for path in sorted([*data.glob("train/*/*.jpg"), *data.glob("singles/*.jpg")]):
        photo = Image.open(path).convert("RGB")
        for zoom in (1.0, 0.7):
            sharp = photo.resize([round(n * zoom) for n in photo.size], Image.Resampling.LANCZOS)
            width, height = sharp.width // scale, sharp.height // scale
            sharp = sharp.crop((0, 0, width * scale, height * scale))
            small = sharp.resize((width, height), Image.Resampling.BICUBIC)
            if min(small.size) >= CROP:
                low, high = (torch.from_numpy(np.array(i)).permute(2, 0, 1) for i in (small, sharp))
                pairs.append((low, high))
    return pairs


def draw_batch(pairs: list[tuple[Tensor, Tensor]], scale: int) -> tuple[Tensor, Tensor]:
    batch: tuple[list[Tensor], list[Tensor]] = ([], [])
    for pair in random.choices(pairs, k=BATCH):
        y, x = (random.randint(0, n - CROP) for n in pair[0].shape[1:])
        flips = [axis for axis in (0, 1, 2) if random.random() < 0.5]  # Axis 0 swaps red and blue.
        transpose = random.random() < 0.5
        for crops, image, k in zip(batch, pair, (1, scale), strict=True):
            crop = image[:, y * k : (y + CROP) * k, x * k : (x + CROP) * k].flip(flips)
            crops.append(crop.mT if transpose else crop)
    small, sharp = (torch.stack(crops) / 255 for crops in batch)
    return small.contiguous(memory_format=torch.channels_last), sharp


def collapsed_forward(model: EDSR, image: Tensor) -> Tensor:
    """`model(image)` at half the cost, exact except at the border.

    The layers after `deep_features` are linear, so their response to an impulse in each channel
    gives one 5x5 convolution at the input's size that does the same work.
    """
    impulses = F.pad(torch.eye(CHANNELS + 1, CHANNELS)[:, :, None, None], (2, 2, 2, 2))
    with torch.autocast("cpu", enabled=False):
        response = F.pixel_unshuffle(model.conv_last(model.upsample(impulses)), model.scale)
    kernel = (response[:-1] - response[-1]).transpose(0, 1).flip(2, 3)
    output = F.conv2d(model.deep_features(image), kernel, response[-1, :, 2, 2], padding=2)
    return F.pixel_shuffle(output.float(), model.scale) + model.mean


def in_units(state: dict[str, Tensor], factor: float) -> dict[str, Tensor]:
    """A ReLU network changes units when its biases do. It trains in 0..1 and ships in 0..255."""
    return {name: w.float() * factor if name.endswith("bias") else w for name, w in state.items()}


def train(scale: int, steps: int, output: Path, start: Path | None, collapsed: float) -> None:
    random.seed(0)
    torch.manual_seed(0)
    pairs = load_pairs(Path(os.environ.get("REBAIR_DATA", "../shared")) / "data", scale)
    model = EDSR(scale, CHANNELS, BLOCKS, img_range=1.0)
    if start:
        # An x2 model takes the first of the two enlarging steps of an x4 one.
        model.load_state_dict(in_units(load_file(start), 1 / 255), strict=False)
    model.to(memory_format=torch.channels_last)
    optimizers = make_optimizers(model.parameters())
    mean_loss = 0.0
    for step in range(steps):
        set_rate(optimizers, rate_at(RATE, step, steps))
        small, sharp = draw_batch(pairs, scale)
        with torch.autocast("cpu", torch.bfloat16):
            restored = collapsed_forward(model, small) if step < collapsed * steps else model(small)
        loss = ((restored - sharp).square().mean(1) + 1e-4).sqrt().mean()
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        mean_loss += loss.item() / 500
        if (step + 1) % 500 == 0 or step + 1 == steps:
            print(f"step {step + 1}: loss {mean_loss:.5f}", flush=True)
            mean_loss = 0.0
            state = in_units(model.state_dict(), 255)
            save_file({name: w.half().contiguous() for name, w in state.items()}, output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scale", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--start", type=Path, help="weights to start from")
    parser.add_argument("--collapsed", type=float, default=0, help="share of the steps")
    train(**vars(parser.parse_args()))
