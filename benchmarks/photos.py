"""The default backbone on photos as people have them, against the input.

python benchmarks/photos.py [PART]...
"""

import math
import sys
from collections.abc import Iterable
from statistics import fmean

import numpy as np
from common import DATA, EVAL_SCENES
from quality import REAL_ZOOM, Shake

from rebair_sdk import psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene, as_target
from rebair_sdk.evaluation.cases import make_case
from rebair_sdk.io import read_photo
from rebair_sdk.ops import resize, scaled, size_of
from rebair_sdk.ops.metrics import rgb_psnr

RESTORER = wrap("blind")


def show(name: str, values: Iterable[float]) -> None:
    values = list(values)
    print(f"{name}: {fmean(values):.2f} dB, {min(values):.2f} to {max(values):.2f}", flush=True)


def real_noise() -> None:
    gains = []
    for path in sorted(DATA.glob("real_noise/*_real.png")):
        image, mean = read_photo(path), read_photo(str(path).replace("_real", "_mean"))
        gains.append(rgb_psnr(RESTORER(image, scale=1), mean, 0) - rgb_psnr(image, mean, 0))
    show("real noise, gain in RGB", gains)


def left_alone() -> None:
    photos = {
        "clean": [scene.photos[0] for scene in EVAL_SCENES],
        "naturally soft": sorted(DATA.glob("real_noise/*_mean.png")),
    }
    for name, paths in photos.items():
        images = map(read_photo, paths)
        show(f"{name}, against itself", (rgb_psnr(RESTORER(x, scale=1), x) for x in images))


def original() -> None:
    targets = (as_target(read_photo(scene.photos[0]), 4, 3) for scene in EVAL_SCENES)
    damage, random = Degradation("jpeg:80"), np.random.default_rng(0)
    scores = (rgb_psnr(RESTORER(damage(x, 4, random), x), x) for x in targets)
    show("x4 JPEG 80 with its original, in RGB", scores)


def over_the_input(name: str, damage: Degradation, scenes: list[Scene] = EVAL_SCENES) -> None:
    cases = (make_case(scene, damage, 1, 3, 0) for scene in scenes)
    gains = (psnr(RESTORER(x, others, 1), goal) - psnr(x, goal) for x, others, goal, _ in cases)
    show(f"{name}, gain over the input", gains)


def long_shake() -> None:
    """No set here has two real views of 3 megapixels, so scenes are enlarged to that."""
    gains = []
    for scene in EVAL_SCENES[1::5]:
        photos = [read_photo(path) for path in scene.photos[:2]]
        zoom = math.sqrt(3e6 / math.prod(size_of(photos[0])))
        target, reference = (resize(x, scaled(size_of(x), zoom)).clamp(0, 1) for x in photos)
        image = Degradation("shake:40")(target, 1, np.random.default_rng(len(gains)))
        gains.append(psnr(RESTORER(image, reference, 1), target) - psnr(image, target))
        print(f"  {scene.name}: {gains[-1]:+.2f}", flush=True)
    show("Shake along 40 pixels at 3 megapixels, gain over the input", gains)


PARTS = {
    "real-noise": real_noise,
    "left-alone": left_alone,
    "original": original,
    "jpeg92": lambda: over_the_input("JPEG 92", Degradation("jpeg:92")),
    "shake": lambda: over_the_input("Shake along 11 pixels", Shake()),
    "long-shake": long_shake,
    "real-zoom": lambda: over_the_input("Real zoom", Degradation(), REAL_ZOOM),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
