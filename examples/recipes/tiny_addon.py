"""Train the shipped add-on on the photos in $REBAIR_DATA/data/{train,singles}.

python examples/recipes/tiny_addon.py runs/tiny rebair_sdk/weights/tiny

The first folder holds the run, which resumes; the second receives the weights in fp16.
"""

import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rebair_sdk import AddonConfig, BackboneSpec, Progress, Task, TrainConfig, train, wrap

DATA = Path(os.environ.get("REBAIR_DATA", "../shared")) / "data"
CONFIG = TrainConfig(
    steps=12_000, variants=2, unrelated_share=0.2, validation_share=0.06, validate_every=1000
)


class NonLocalMeans(nn.Module):
    """A blind denoiser without weights, so that the add-on also meets a model of scale 1."""

    def forward(self, image: Tensor) -> Tensor:
        pixels = (image[0].permute(1, 2, 0) * 255).round().byte().cpu().numpy()
        corners = np.diff(np.diff(pixels.astype(np.float32), axis=0), axis=1)
        sigma = float(np.median(np.abs(corners))) / 2 / 0.6745
        clean = cv2.fastNlMeansDenoisingColored(pixels, None, 0.4 * sigma, 0.6 * sigma, 5, 15)
        return torch.from_numpy(clean).permute(2, 0, 1)[None].to(image) / 255


# CRAFT and DnCNN stay out of training, to show that the add-on carries over to unseen models.
ALSO = [
    Task(DATA / "weights/DCTLSA_x4.pth", weight=0.5),
    Task("tiny-edsr-x2", weight=0.25),
    Task(BackboneSpec(NonLocalMeans(), "NonLocalMeans", scale=1), "noise:5-40", weight=0.12),
]


def report(progress: Progress) -> None:
    if progress.done % (100 if progress.phase == "matching" else CONFIG.validate_every) == 0:
        print(progress, flush=True)


if __name__ == "__main__":
    run, shipped = map(Path, sys.argv[1:])
    torch.manual_seed(CONFIG.seed)
    restorer = wrap("tiny-edsr-x4", addon=AddonConfig(), split="image", matchers=("ccn", "flow"))
    folders = [DATA / "train", DATA / "singles"]
    train(
        restorer,
        folders,
        run,
        CONFIG,
        also=ALSO,
        cache=run.with_name("examples"),
        on_progress=report,
    )
    weights = load_file(run / "addon.safetensors")
    save_file({name: w.half() for name, w in weights.items()}, shipped / "addon.safetensors")
    shutil.copy(run / "config.json", shipped)
