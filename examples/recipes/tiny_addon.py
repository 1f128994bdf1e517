"""Train the shipped add-on on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/tiny_addon.py runs/tiny rebair_sdk/weights/tiny

The first folder holds the runs, which resume; the second receives the weights in fp16.
"""

import os
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from rebair_sdk import AddonConfig, BackboneSpec, Progress, Task, TrainConfig, train, wrap

DATA = Path(os.environ.get("REBAIR_DATA", "../shared")) / "data"
FOLDERS = [DATA / "train", DATA / "singles"]
CONFIG = TrainConfig(
    steps=6500, variants=2, unrelated_share=0.2, validation_share=0.06, validate_every=1000
)
# Reduced photos have more detail to learn from. Those of full size teach how far to trust it.
ROUNDS = {"reduced": CONFIG.but(longest_side=448), "full": CONFIG.but(learning_rate=1.5e-3)}


def other_backbones() -> list[Task]:
    """CRAFT and DnCNN stay out, to show that the add-on carries over to unseen models.

    The denoiser has to be a learned one. Behind a classical filter, the add-on learns to undo that
    filter's mistakes, and then harms good denoisers.
    """
    colour = wrap("tiny-denoise").backbone
    grey = BackboneSpec(
        colour.module,
        "Grey",
        scale=1,
        channels=1,
        size_multiple=colour.spec.size_multiple,
        call=lambda module, image, size: module(image.expand(-1, 3, -1, -1)).mean(1, keepdim=True),
    )
    return [
        Task(DATA / "weights/DCTLSA_x4.pth", weight=0.9),
        Task("tiny-edsr-x2", weight=0.4),
        Task("tiny-real-x4", "real-world", weight=0.4),
        Task("tiny-real-x4", "blur:0.1-2,bicubic,noise:0-5,jpeg:65-100", weight=0.4),
        *(Task(nn.Identity(), weight=0.12, scale=scale) for scale in (1.5, 2.5, 3, 6.5)),
        Task("tiny-denoise", "noise:10-55", weight=1),
        Task(grey, "noise:10-50", weight=0.6),
        Task("tiny-denoise", "blur:0.7-3,noise:0-2", weight=0.4),
        Task("tiny-jpeg", "jpeg:7-45", weight=1),
    ]


def report(progress: Progress) -> None:
    if progress.done % (100 if progress.phase == "matching" else CONFIG.validate_every) == 0:
        print(progress, flush=True)


if __name__ == "__main__":
    runs, shipped = map(Path, sys.argv[1:])
    torch.manual_seed(CONFIG.seed)
    addon = AddonConfig(preset="general")
    restorer = wrap("tiny-edsr-x4", addon=addon, split="image", matchers=("ccn", "flow"))
    also, cache = other_backbones(), runs / "examples"
    for name, config in ROUNDS.items():
        run = runs / name
        train(restorer, FOLDERS, run, config, also=also, cache=cache, on_progress=report)
    weights = load_file(run / "addon.safetensors")
    save_file({name: w.half() for name, w in weights.items()}, shipped / "addon.safetensors")
    shutil.copy(run / "config.json", shipped)
