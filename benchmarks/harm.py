"""What bad references do to tiny-edsr-x4 on $REBAIR_DATA/data/eval.

python benchmarks/harm.py
"""

from collections import defaultdict
from statistics import fmean

import numpy as np
import torch
from common import EVAL_SCENES, unrelated_to
from torch import Tensor

from rebair_sdk import Region, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene
from rebair_sdk.evaluation.cases import make_case
from rebair_sdk.ops import resize, size_of, to_rgb
from rebair_sdk.plugin import read_photos

RESTORER = wrap("tiny-edsr-x4")
WARMER_AND_DARKER = torch.tensor([0.8, 0.65, 0.5]).view(1, 3, 1, 1)


def spoiled(photo: Tensor, damage: str) -> Tensor:
    return Degradation(damage)(photo, 1, np.random.default_rng(0))


def measure(scene: Scene) -> dict[str, float]:
    image, good, target, _ = make_case(scene, Degradation(), 4, 3, 0)
    unrelated, bare = to_rgb(next(read_photos(unrelated_to(scene)))), RESTORER(image)
    bad = {
        "unrelated": unrelated,
        "blank": torch.full_like(unrelated, 0.5),
        "noisy": spoiled(good[0], "noise:50"),
        "blurrier": spoiled(good[0], "blur:4"),
    }

    def score(references: list[Tensor]) -> float:
        return psnr(RESTORER(image, references), target)

    found = {f"{name} alone": score([photo]) - psnr(bare, target) for name, photo in bad.items()}
    usual = score(good)
    found["all four added to the good ones"] = score([*good, *bad.values()]) - usual
    if len(good) > 1:
        found["all against the best single one"] = usual - max(score([one]) for one in good)
    tinted = RESTORER(image, [photo * WARMER_AND_DARKER for photo in good])
    found["colour shift, in grey levels"] = 255 * float((tinted - bare).mean((2, 3)).abs().max())

    # Pasting into the target changes the scene just as much, and says exactly where.
    height, width = (n // 16 * 4 for n in size_of(target))
    patch, changed = Region(height, width, 2 * height, 2 * width), target.clone()
    patch.of(changed).copy_(resize(unrelated, patch.size).clamp(0, 1))
    image = Degradation()(changed, 4, np.random.default_rng(0))
    after, before = (psnr(patch.of(RESTORER(image, r)), patch.of(changed)) for r in (good, None))
    return found | {"where the scene has changed": after - before}


if __name__ == "__main__":
    columns = defaultdict(list)
    for scene in EVAL_SCENES:
        for name, value in measure(scene).items():
            columns[name].append(value)
    for name, values in columns.items():
        print(f"| {name} | {fmean(values):+.3f} | {min(values):+.2f} | {max(values):+.2f} |")
