"""Train SRTTA's shipped damage classifier on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/damage_classifier.py classifier.safetensors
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

from rebair_sdk.data import corruptions
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.ops.degradations import BLUR_SHAPES, COLOUR_AXES, blur_kernel, jpeg_table_scale
from rebair_sdk.training.dataset import split_scenes
from rebair_sdk.training.schedule import rate_at
from rebair_sdk.utils.devices import computing_in, fastest_precision
from rebair_sdk.utils.optim import make_optimizers, set_rate
from rebair_srtta.network import STRENGTH_FLOORS, TILE, DamageNetwork

STEPS, BATCH, RATE = 3000, 48, 4e-3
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


def draw_sample(photos: list[np.ndarray], random: Random) -> tuple[np.ndarray, list, list, int]:
    """A tile, which of `KINDS` it has, the strengths, and the shape of its blur."""
    photo, side = photos[random.integers(len(photos))], TILE + 2 * MARGIN
    # Always reduced, which removes the photo's own JPEG damage.
    length = min(round(side * math.exp(random.uniform(0.35, 1.3))), *photo.shape[:2])
    top, left = (random.integers(n - length + 1) for n in photo.shape[:2])
    crop = np.rot90(photo[top : top + length, left : left + length], random.integers(4))
    crop = np.ascontiguousarray(crop[..., random.permutation(3)])
    grey = random.random() < 0.1
    has = random.random(4) < np.array([0.4, 0.4, 0.4, 0.07]) * (random.random() > 0.1)
    strengths, shape_of_blur = [0.0] * 5, 0
    if has[0]:
        crop, strengths[0], shape_of_blur = blurred(crop, length / side, random)
    picture = Image.fromarray(crop).resize((side, side), Image.Resampling.BICUBIC)
    tile = np.atleast_3d(picture.convert("L") if grey else picture) / 255
    if has[1]:
        noise = noise_for(tile, random)
        spread = (np.broadcast_to(noise, (side, side, 3)) @ COLOUR_AXES.T).std((0, 1))
        tile, strengths[1:3] = tile + noise, [spread[0], np.hypot(*spread[1:]) / 2**0.5]
    if has[3]:
        shape = (side, side, 1) if random.random() < 0.5 else tile.shape
        strengths[4] = math.exp(random.uniform(math.log(0.005), math.log(0.35)))
        hit = random.random(shape) < strengths[4]
        tile = np.where(hit, random.random(shape) < random.random(), tile)
    pixels = corruptions.to_bytes(tile)
    if has[2]:
        quality = int(random.integers(8 if random.random() < 0.3 else 30, 96))
        full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, *full_chroma * (random.random() < 0.15)]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], options)[1], cv2.IMREAD_COLOR)
        pixels, strengths[3] = pixels[..., ::-1], float(jpeg_table_scale(quality))
    # Most files keep their block grid, but a cropped one does not.
    top, left = random.integers(2 * MARGIN, size=2) if random.random() < 0.15 else (MARGIN, MARGIN)
    tile = np.broadcast_to(pixels[top : top + TILE, left : left + TILE], (TILE, TILE, 3))
    return tile, list(has), strengths, shape_of_blur


if __name__ == "__main__":
    torch.manual_seed(0)
    random, device = np.random.default_rng(0), torch.device("cpu")
    photos = load_photos(Path(os.environ.get("REBAIR_DATA", "../shared")) / "data")
    network = DamageNetwork().to(memory_format=torch.channels_last)
    optimizers, means = make_optimizers(network.parameters()), torch.zeros(10)
    for step in range(STEPS):
        columns = zip(*(draw_sample(photos, random) for _ in range(BATCH)), strict=True)
        tiles, kinds, strengths, shapes = (torch.tensor(np.array(c)).float() for c in columns)
        with computing_in(fastest_precision(device), device):
            logits, levels, guesses = network(tiles.permute(0, 3, 1, 2) / 255)
        # An absent blur or noise has strength 0; the others are only asked for where present.
        asked = F.pad(kinds[:, 2:], (3, 0), value=1)
        misses = (levels - (strengths / STRENGTH_FLOORS).log1p()).abs() * asked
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
            print(f"step {step + 1}: {means.numpy().round(3)}", flush=True)
            means.zero_()
            weights = network.state_dict().items()
            save_file({k: w.half().contiguous() for k, w in weights if w.ndim}, sys.argv[1])
