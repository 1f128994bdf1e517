"""Train SRTTA's shipped damage classifier on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/damage_classifier.py classifier.safetensors

The card beside the shipped weights says how their run differed.
"""

import math
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.utils.data import DataLoader

from rebair_sdk.data import corruptions
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.ops import BatchRandom
from rebair_sdk.ops.degradations import (
    BLUR_SHAPES,
    COLOUR_AXES,
    blur_kernel,
    camera_noise,
    jpeg_table_scale,
)
from rebair_sdk.training.dataset import split_scenes
from rebair_sdk.training.schedule import rate_at
from rebair_sdk.utils.devices import computing_in, default_device, fastest_precision
from rebair_sdk.utils.optim import make_optimizers, set_rate
from rebair_srtta.crops import TILE
from rebair_srtta.network import STRENGTH_FLOORS, DamageNetwork

STEPS, BATCH, RATE = 4250, 48, 4e-3
FAINTEST_BLUR, MARGIN = 0.3, 8
Random = np.random.Generator


def load_photos(data: Path) -> list[np.ndarray]:
    scenes, _ = split_scenes([*find_scenes(data / "train"), *find_scenes(data / "singles")], 0.06)
    photos = (np.array(Image.open(path).convert("RGB")) for s in scenes for path in s.photos)
    return [photo for photo in photos if min(photo.shape[:2]) >= 2 * (TILE + 2 * MARGIN)]


def blurred(crop: np.ndarray, zoom: float, random: Random) -> tuple[np.ndarray, float, int]:
    """Also returns the deviation, in pixels of the reduced crop, and the number of its shape."""
    sigma = math.exp(random.uniform(math.log(FAINTEST_BLUR), math.log(2.8)))
    shape = random.choice(len(BLUR_SHAPES), p=[0.5, 0.35, 0.15]) if sigma > 0.6 else 0
    sigmas = sigma * zoom * np.exp(random.normal(0, 0.25) * np.array([1, -1]) * (shape == 0))
    kernel = blur_kernel(BLUR_SHAPES[shape], sigmas, random.uniform(0, math.pi))
    return cv2.filter2D(crop, -1, kernel), sigma, shape


def noise_for(tile: np.ndarray, random: Random) -> np.ndarray:
    """Gaussian, Poisson or speckle noise as in DIV2K-C, and sometimes up to three times that."""
    name = random.choice(["GaussianNoise", "PoissonNoise", "SpeckleNoise"], p=[0.6, 0.2, 0.2])
    noise = corruptions.CORRUPTIONS[name].after[0](tile, random) - tile
    return noise * (random.uniform(1, 3) if random.random() < 0.15 else 1)


def camera_noise_for(tile: np.ndarray, random: Random) -> np.ndarray:
    """The `camera` degradation, or demosaiced noise, so that no one simulation is learned."""
    sigma = math.exp(random.uniform(math.log(1.2), math.log(18))) / 255
    if random.random() < 0.7 or tile.shape[2] == 1:
        clean = torch.tensor(tile, dtype=torch.float32).permute(2, 0, 1)[None]
        noisy = camera_noise(clean, np.full(1, sigma), BatchRandom([random], clean.device))
        return (noisy - clean)[0].permute(1, 2, 0).numpy()
    mosaic = random.normal(2**15, 2**12, tile.shape[:2]).astype(np.uint16)
    noise = cv2.cvtColor(mosaic, cv2.COLOR_BayerRG2RGB_EA) - 2.0**15
    luma = noise @ np.array([[0.3], [0.59], [0.11]])
    chroma = cv2.GaussianBlur(noise - luma, (0, 0), random.uniform(0.3, 2.5))
    luma = sharpened(cv2.GaussianBlur(luma, (0, 0), random.uniform(0.3, 0.9)), random)
    noise = luma / luma.std() + chroma / chroma.std() * random.uniform(0.1, 1.1)
    return sigma * noise * (2 * tile.clip(0.06)) ** random.uniform(-0.6, 0.3)


def sharpened(tile: np.ndarray, random: Random) -> np.ndarray:
    soft = cv2.GaussianBlur(tile, (0, 0), random.uniform(0.7, 1.5))
    return np.atleast_3d(cv2.addWeighted(tile, 1 + (k := random.uniform(0, 1)), soft, -k, 0))


def traits_of(noise: np.ndarray) -> tuple[list[float], list[float]]:
    """The deviations of its grey and its colour, and the Gaussians that would smear them so."""
    planes = np.broadcast_to(noise, (*noise.shape[:2], 3)) @ COLOUR_AXES.T
    deviations, grains = [], []
    for part in (planes[..., :1], planes[..., 1:]):
        power = np.square(part).mean() + 1e-12
        shared = (part[1:] * part[:-1]).mean() + (part[:, 1:] * part[:, :-1]).mean()
        deviations.append(math.sqrt(power))
        grains.append((-4 * math.log(np.clip(shared / (2 * power), 1e-3, 0.985))) ** -0.5)
    return deviations, grains


def draw_sample(photos: list[np.ndarray], random: Random) -> tuple[np.ndarray, list, list, int]:
    """A tile, which of `KINDS` it has, the strengths, and the shape of its blur."""
    photo, side = photos[random.integers(len(photos))], TILE + 2 * MARGIN
    # Always reduced, which removes the photo's own JPEG damage.
    length = min(round(side * math.exp(random.uniform(0.35, 1.3))), *photo.shape[:2])
    top, left = (random.integers(n - length + 1) for n in photo.shape[:2])
    crop = np.rot90(photo[top : top + length, left : left + length], random.integers(4))
    crop = np.ascontiguousarray(crop[..., random.permutation(3)])
    grey = random.random() < 0.1
    # The odds of each of `KINDS`. Straight from a camera, most photos are soft and compressed.
    odds = [0.7, 0, 0.7, 0, 1] if random.random() < 0.27 else [0.45, 0.4, 0.4, 0.07, 0]
    has = random.random(5) < np.array(odds) * (random.random() > 0.08)
    strengths, shape_of_blur = [0.0] * 7, 0
    if has[0]:
        crop, strengths[0], shape_of_blur = blurred(crop, length / side, random)
    picture = Image.fromarray(crop).resize((side, side), Image.Resampling.BICUBIC)
    tile = np.atleast_3d(picture.convert("L") if grey else picture) / 255
    if random.random() < (0.4 if has[4] else 0.1):
        tile = sharpened(tile, random).clip(0, 1)
    if random.random() < 0.2:
        tile = tile ** random.uniform(1, 2) * random.uniform(0.5, 1)
    if has[1] or has[4]:
        noise = (noise_for if has[1] else camera_noise_for)(tile, random)
        tile, (strengths[1:3], strengths[5:]) = tile + noise, traits_of(noise)
    if has[3]:
        shape = (side, side, 1) if random.random() < 0.5 else tile.shape
        strengths[4] = math.exp(random.uniform(math.log(0.005), math.log(0.35)))
        hit = random.random(shape) < strengths[4]
        tile = np.where(hit, random.random(shape) < random.random(), tile)
    pixels = corruptions.to_bytes(tile)
    if has[2]:
        quality = int(random.integers(8 if random.random() < 0.3 else 30, 96))
        if has[4] and random.random() < 0.75:
            quality = int(random.integers(80, 100))
        full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, *full_chroma * (random.random() < 0.2)]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], options)[1], cv2.IMREAD_COLOR)
        pixels, strengths[3] = pixels[..., ::-1], float(jpeg_table_scale(quality))
        has[2] = quality <= 95
    # Most files keep their block grid, but a cropped one does not.
    top, left = random.integers(2 * MARGIN, size=2) if random.random() < 0.15 else (MARGIN, MARGIN)
    tile = np.broadcast_to(pixels[top : top + TILE, left : left + TILE], (TILE, TILE, 3))
    return tile, list(has), strengths, shape_of_blur


class Batches(torch.utils.data.Dataset):
    def __init__(self, photos: list[np.ndarray]) -> None:
        self.photos = photos

    def __getitem__(self, step: int) -> list[np.ndarray]:
        random = np.random.default_rng(step)
        samples = (draw_sample(self.photos, random) for _ in range(BATCH))
        return [np.array(column) for column in zip(*samples, strict=True)]


if __name__ == "__main__":
    torch.manual_seed(0)
    cv2.setNumThreads(0)
    photos = load_photos(Path(os.environ.get("REBAIR_DATA", "../shared")) / "data")
    workers = min((os.cpu_count() or 2) - 2, 12)
    batches = DataLoader(Batches(photos), None, sampler=range(STEPS), num_workers=max(workers, 0))
    device = default_device()
    network = DamageNetwork().to(device, memory_format=torch.channels_last)
    optimizers, means = make_optimizers(network.parameters()), torch.zeros(13, device=device)
    for step, batch in enumerate(batches):
        batch[2] = (batch[2] / STRENGTH_FLOORS).log1p().float()
        tiles, kinds, due, shapes = (column.to(device).float() for column in batch)
        with computing_in(fastest_precision(device), device):
            logits, levels, guesses = network(tiles.permute(0, 3, 1, 2) / 255)
        # An absent blur or noise has strength 0; the others are only asked for where present.
        asked = F.pad(kinds[:, [2, 3, 4, 4]], (3, 0), value=1)
        misses = (levels - due).abs() * asked
        doubts = F.binary_cross_entropy_with_logits(logits, kinds, reduction="none")
        mistakes = F.cross_entropy(guesses, shapes.long(), reduction="none")[:, None] * kinds[:, :1]
        losses = torch.cat([doubts, misses, mistakes], 1).mean(0)
        network.zero_grad()
        losses.sum().backward()
        set_rate(optimizers, rate_at(RATE, step, STEPS))
        for optimizer in optimizers:
            optimizer.step()
        means += losses.detach() / 250
        if (step + 1) % 250 == 0:
            print(f"step {step + 1}: {means.cpu().numpy().round(3)}", flush=True)
            means.zero_()
            weights = network.state_dict().items()
            save_file({k: w.half().cpu().contiguous() for k, w in weights if w.ndim}, sys.argv[1])
