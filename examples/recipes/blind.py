"""Fine-tune `blind`, the default backbone. It needs a GPU.

python examples/recipes/blind.py $REBAIR_DATA/data START.safetensors OUT.safetensors
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from everyday import FAINT_GRAIN, FOLDERS, everyday, save_half
from safetensors.torch import load_file
from torch import Tensor

from rebair_sdk import ops
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.io import read_photo
from rebair_sdk.plugin import make_optimizers, set_rate
from rebair_sdk.training.dataset import split_scenes
from rebair_sdk.training.schedule import rate_at
from rebair_sdk.utils.devices import computing_in, default_device, fastest_precision
from rebair_unet.blind import BlindUnet

SIDE, SHIFT, ZOOMS = 288, 16, (1, 0.8, 0.64)
STEPS_OF_A_DRAW, HELD_OUT_SHARE, GREY_SHARE, LUMA_SHARE = 16, 0.06, 0.06, 0.45
SMALLEST_ERROR = 3e-5
"""45 dB. Without it, photos that are nearly clean would count for everything."""

SHARP = "bicubic"
A_LITTLE_SOFT = "blur:0.3-1.2@0.2"
AS_SHOT = "enlarged:1.25-2.25@0.35,blur:0.3-1.6@0.45,defocus:1-5@0.06,sharpen:0.2-1.5@0.3"
"""At full size, a camera's photo is softer than a reduced one. That is no damage."""


class Task(NamedTuple):
    share: float
    scale: float
    target: str
    """What makes a target of a photo."""
    damage: str


TASKS = [
    Task(11, 1, AS_SHOT, "camera:1-5,jpeg:85-99@0.7"),
    Task(11, 1, AS_SHOT, "camera:4-16,jpeg:80-99@0.7"),
    Task(2, 1, AS_SHOT, "camera:1-20,jpeg:40-85"),
    Task(6, 1, A_LITTLE_SOFT, "noise:2-55,jpeg:75-98@0.15"),
    Task(5, 1, SHARP, "jpeg:85-99@0.6"),
    Task(4, 1, f"enlarged:1.25-4@0.4,blur:0.3-3@0.5,defocus:1-6@0.15,{FAINT_GRAIN}", SHARP),
    Task(6, 1, A_LITTLE_SOFT, "jpeg:8-88"),
    Task(12, 1, A_LITTLE_SOFT, "shake:6-26,noise:0-3@0.5,jpeg:75-98@0.4"),
    Task(12, 4, A_LITTLE_SOFT, "bicubic"),
    Task(6, 2, A_LITTLE_SOFT, "bicubic"),
    Task(2, 3, A_LITTLE_SOFT, "bicubic"),
    Task(1, 1.5, A_LITTLE_SOFT, "bicubic"),
    Task(4, 4, A_LITTLE_SOFT, "bicubic,jpeg:60-97"),
    Task(2, 4, SHARP, "noise:0-30,bicubic,jpeg:20-70"),
    Task(7, 4, A_LITTLE_SOFT, everyday(4)),
    Task(5, 2, AS_SHOT, everyday(2)),
    Task(2, 3, A_LITTLE_SOFT, everyday(3)),
    Task(2, 1.5, AS_SHOT, everyday(1.5)),
    Task(1, 6, SHARP, everyday(6)),
    Task(1, 8, SHARP, everyday(8)),
]


def training_photos(data: Path, device: torch.device) -> list[Tensor]:
    """Each at several sizes, as 3 x H x W in uint8."""
    scenes = [scene for name in FOLDERS for scene in find_scenes(data / name)]
    paths = [path for scene in split_scenes(scenes, HELD_OUT_SHARE)[0] for path in scene.photos[:3]]
    with ThreadPoolExecutor() as readers:
        photos = (ops.to_rgb(photo.to(device)) for photo in readers.map(read_photo, paths))
        sized = (ops.resize(p, ops.scaled(ops.size_of(p), zoom)) for p in photos for zoom in ZOOMS)
        return [ops.to_bytes(photo)[0] for photo in sized if min(photo.shape[2:]) >= SIDE]


def examples(photos: list[Tensor], task: Task, count: int, random: np.random.Generator) -> Tensor:
    """count x 6 x H x W: the enlarged inputs, and their targets."""
    chosen = random.integers(len(photos), size=count)
    corners = [random.integers(np.array(photos[n].shape[1:]) - SIDE + 1) for n in chosen]
    crops = [
        photos[n][:, y : y + SIDE, x : x + SIDE] for n, (y, x) in zip(chosen, corners, strict=True)
    ]
    each = ops.BatchRandom([random] * count, photos[0].device)
    clean = (torch.stack(crops) / 255).rot90(random.integers(4), (2, 3))
    clean = each.sometimes(0.5, lambda x, _: x.flip(3), clean.contiguous())
    clean = each.sometimes(
        0.3, lambda x, r: x ** r.uniform(0.7, 1.8, 1) * r.uniform(0.6, 1, 3), clean
    )
    target = Degradation(task.target)(clean, 1, each, exact=False)
    image = Degradation(task.damage)(target, task.scale, each, exact=False)
    both = torch.cat([ops.resize(image, (SIDE, SIDE)), target], 1)
    both = each.sometimes(GREY_SHARE, lambda x, _: x[:, [1, 1, 1, 4, 4, 4]], both)
    # A cropped photo has JPEG's blocks anywhere.
    top, left = random.integers(SHIFT, size=2) * (random.random() < 0.3)
    return both[..., top : top + SIDE - SHIFT, left : left + SIDE - SHIFT]


def batches(photos: list[Tensor], size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Examples and their scales. Many are damaged at once, and then shuffled."""
    random, shares = np.random.default_rng(0), np.array([task.share for task in TASKS])
    while True:
        counts = random.multinomial(STEPS_OF_A_DRAW * size, shares / shares.sum())
        drawn = [examples(photos, t, n, random) for t, n in zip(TASKS, counts, strict=True) if n]
        both, scales = torch.cat(drawn), np.repeat([float(task.scale) for task in TASKS], counts)
        for rows in random.permutation(len(both)).reshape(-1, size):
            yield both[ops.to_device(rows, both.device)], ops.to_device(scales[rows], both.device)


def main(data: Path, start: Path, output: Path, steps: int, batch_size: int, rate: float) -> None:
    device, model = default_device(), BlindUnet()
    model.load_state_dict(load_file(start))
    optimizers, losses = make_optimizers(model.to(device).parameters()), []
    drawn = batches(training_photos(data, device), batch_size)
    for step, (both, scales) in zip(range(steps), drawn, strict=False):
        enlarged, target = both.chunk(2, 1)
        with computing_in(fastest_precision(device), device):
            error = model.correct(enlarged, scales) - target
        squared = error.square().mean(1, True).lerp(ops.to_grey(error).square(), LUMA_SHARE)
        loss = (squared.mean((1, 2, 3)) + SMALLEST_ERROR).log10().mean()
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        set_rate(optimizers, rate_at(rate, step, steps))
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.detach())
        if len(losses) == 500 or step + 1 == steps:
            print(f"step {step + 1}: {-10 * torch.stack(losses).mean():.2f} dB", flush=True)
            losses.clear()
            save_half(model, output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "start", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rate", type=float, default=1.2e-3)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    main(**vars(parser.parse_args()))
