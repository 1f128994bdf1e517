"""The shipped `ccn` weights against their ImageNet start, on scenes that neither was trained on.

python benchmarks/ccn.py
"""

import runpy
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from common import validation_scenes
from safetensors.torch import save_file

from rebair_ccn.matcher import WEIGHTS
from rebair_sdk import load_matcher

RECIPE = runpy.run_path(str(Path(__file__).parents[1] / "examples/recipes/ccn_contrastive.py"))
SCENES = validation_scenes()


def share_within_a_cell(weights: Path) -> float:
    matcher, random = load_matcher("ccn-paper", weights=weights), np.random.default_rng(0)
    shares = []
    for _ in range(100):
        pair = RECIPE["draw_pair"]([scene.photos[0] for scene in SCENES], random)
        sharp, warped, matches, counts = (part.cpu() for part in pair)
        found = matcher(RECIPE["softened"](sharp), warped).points()[..., ::4, ::4].flatten(2) / 4
        shares.append(((found - matches).abs().amax(1) <= 1)[counts].float().mean().item())
    return fmean(shares)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start = Path(scratch) / "imagenet.safetensors"
        save_file({k: w.contiguous() for k, w in RECIPE["Network"]().state_dict().items()}, start)
        for weights in (start, WEIGHTS):
            print(f"{weights.stem}: {share_within_a_cell(weights):.1%}")
