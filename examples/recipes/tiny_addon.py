"""Train the shipped add-on on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/tiny_addon.py denoiser.safetensors runs/tiny rebair_sdk/weights/tiny

The file comes from denoiser.py. The first folder holds the run, which resumes;
the second receives the weights in fp16.
"""

import os
import shutil
import sys
from pathlib import Path

import torch
from denoiser import Denoiser
from safetensors.torch import load_file, save_file

from rebair_sdk import AddonConfig, BackboneSpec, Progress, Task, TrainConfig, train, wrap

DATA = Path(os.environ.get("REBAIR_DATA", "../shared")) / "data"
CONFIG = TrainConfig(
    steps=4500, variants=2, unrelated_share=0.2, validation_share=0.06, validate_every=1000
)


def other_backbones(denoiser_weights: Path) -> list[Task]:
    """CRAFT and DnCNN stay out, to show that the add-on carries over to unseen models."""
    denoiser = Denoiser()
    denoiser.load_state_dict(load_file(denoiser_weights))
    colour, grey = (
        BackboneSpec(denoiser, "Denoiser", scale=1, channels=n, size_multiple=2) for n in (3, 1)
    )
    return [
        Task(DATA / "weights/DCTLSA_x4.pth", weight=0.5),
        Task("tiny-edsr-x2", weight=0.2),
        Task(colour, "noise:5-50", weight=0.12),
        Task(grey, "noise:5-50", weight=0.1),
        Task(colour, "jpeg:10-60", weight=0.08),
    ]


def report(progress: Progress) -> None:
    if progress.done % (100 if progress.phase == "matching" else CONFIG.validate_every) == 0:
        print(progress, flush=True)


if __name__ == "__main__":
    denoiser, run, shipped = map(Path, sys.argv[1:])
    torch.manual_seed(CONFIG.seed)
    restorer = wrap("tiny-edsr-x4", addon=AddonConfig(), split="image", matchers=("ccn", "flow"))
    also = other_backbones(denoiser)
    folders = [DATA / "train", DATA / "singles"]
    train(
        restorer,
        folders,
        run,
        CONFIG,
        also=also,
        cache=run.with_name("examples"),
        on_progress=report,
    )
    weights = load_file(run / "addon.safetensors")
    save_file({name: w.half() for name, w in weights.items()}, shipped / "addon.safetensors")
    shutil.copy(run / "config.json", shipped)
