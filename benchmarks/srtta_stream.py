"""`srtta-paper` over a stream of photos with one corruption, scored as the paper scores it.

python benchmarks/srtta_stream.py CORRUPTION [VARIANT]... [--model PATH] [--images 100]

CORRUPTION is one of DIV2K-C, or several with commas. The photos are from $REBAIR_DATA/data/singles.
"final" is the gain of the weights at that point on all the photos, which is what the paper reports.
"online" is the gain of the photos since the line before, each as it was returned.
Variants combine, as in `light+rate-x3`. `light` has a sixteenth of the pixels a step, for a CPU.
`--model baseline` first trains an EDSR of the paper's size, briefly, which needs a GPU.
"""

import argparse
import os
import runpy
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from rebair_edsr.network import EDSR
from rebair_sdk import load_adaptation, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.evaluation.cases import Case, make_case
from rebair_sdk.ops.degradations import quantize
from rebair_sdk.plugin import Backbone

DATA = Path(os.environ.get("REBAIR_DATA", "../shared")) / "data"
STOPS, BASELINE_STEPS = (3, 30), 4000
VARIANTS: dict[str, dict[str, Any]] = {
    "paper": {},
    "light": {"batch_size": 8, "crop": 32},
    "labels": {"damage": "true"},
    "fp32": {"precision": "fp32"},
    "rate-x3": {"learning_rate": 1.5e-4},
    "rate-x10": {"learning_rate": 5e-4},
    "unpreserved": {"preserve": 0},
    "default": {"preset": "default"},
}


def baseline() -> EDSR:
    """16 blocks of 64 channels, trained with Adam from PyTorch's start, as the published one."""
    recipe = runpy.run_path(str(Path(__file__).parents[1] / "examples/recipes/tiny_edsr.py"))
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pairs, model = recipe["load_pairs"](DATA, 2), EDSR(2, 64, 16).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 4e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, BASELINE_STEPS)
    for _ in range(BASELINE_STEPS):
        small, sharp = (crops.to(device) for crops in recipe["draw_batch"](pairs, 2))
        optimizer.zero_grad()
        (255 * (model(small) - sharp)).abs().mean().backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def score(backbone: Backbone, case: Case) -> float:
    result = quantize(backbone(case.image.to(backbone.device)))
    return psnr(result, case.target.to(backbone.device), border=case.border)


def stream(model: object, corruption: str, cases: list[Case], variant: str) -> None:
    options: dict[str, Any] = {"preset": "paper", "mode": "domain"}
    for part in variant.split("+"):
        options |= VARIANTS[part]
    if "damage" in options:
        options["damage"] = next(k for k in ("blur", "noise", "jpeg") if k in corruption.lower())
    bare = wrap(model, addon=None, precision=options.pop("precision", "auto")).backbone
    adaptation, start = load_adaptation("srtta", **options), time.perf_counter()
    before = [score(bare, case) for case in cases]
    is_damaged = [bool(adaptation.diagnose(case.image).kinds) for case in cases]
    size = torch.cat([w.flatten() for w in bare.module.parameters() if w.ndim > 1]).std()
    name, latest, online, undone = f"{corruption} {variant}", bare, [], 0
    print(f"{name}: {bare.name}, with weights of size {size:.3f}, scores {fmean(before):.2f} dB")
    print(f"{name}: {sum(is_damaged)} photos seem damaged", flush=True)
    for count, case in enumerate(cases, 1):
        adapted = adaptation.adapt(bare, case.image.to(bare.device), [])
        online.append(score(adapted, case) - before[count - 1])
        if adapted.note.startswith("Adapted"):
            latest = adapted
        else:
            undone += is_damaged[count - 1]
        if count in STOPS or count == len(cases):
            # Photos that seem clean go to the original weights, in the paper too.
            each = zip(cases, before, is_damaged, strict=True)
            final = [score(latest, one) - was if damaged else 0 for one, was, damaged in each]
            print(
                f"{name} after {count:3}: final {fmean(final):+.2f} (worst {min(final):+.2f}), "
                f"online {fmean(online):+.2f}; {undone} undone; "
                f"{time.perf_counter() - start:.0f} s",
                flush=True,
            )
            online = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corruptions")
    parser.add_argument("variants", nargs="*", default=["paper"], help=", ".join(VARIANTS))
    parser.add_argument("--model", default="tiny-edsr-x2", help="one that enlarges x2")
    parser.add_argument("--images", type=int, default=100)
    given = parser.parse_args()
    model = baseline() if given.model == "baseline" else given.model
    scenes = find_scenes(DATA / "singles")
    chosen = np.random.default_rng(0).permutation(len(scenes))[: given.images]
    for damage in map(Degradation, given.corruptions.split(",")):
        cases = [make_case(scenes[n], damage, 2, 3, 0) for n in chosen]
        for variant in given.variants:
            stream(model, damage.corruption, cases, variant)
