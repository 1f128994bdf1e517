"""Train the shipped add-on and the coarse matcher from nothing. It needs a large GPU.

python examples/recipes/standard_addon.py $REBAIR_DATA/data RUN

Run it again to resume. RUN/weights/ then holds both in fp16, in the layout of the package, with
the facts for their cards.
"""

import argparse
import csv
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from rebair_sdk import AddonConfig, Task, TrainConfig, load_matcher, ops, train, wrap
from rebair_sdk.inference.addon_files import CONFIG, WEIGHTS
from rebair_sdk.training import Progress

FOLDERS = ("train", "singles")
SETTINGS = TrainConfig(
    steps=20_400,
    batch_size=24,
    crop=192,
    learning_rate=2.2e-3,
    max_references=5,
    unrelated_share=0.15,
    validation_share=0.03,
    validate_every=2000,
)

GRAIN = "noise:0-4@0.4,noise:4-14@0.1"
JPEG = "jpeg:70-98@0.55,jpeg:35-70@0.17"
SOFT = "noise:0-4@0.6,jpeg:75-98@0.4"


def everyday(scale: float) -> str:
    """What a camera, a resizer and a messenger do."""
    return f"blur:0.2-{0.6 * scale:g}@0.55,resize,sharpen:0.2-1.2@0.25,{GRAIN},{JPEG}"


class Inventive(nn.Module):
    """Too sharp, with texture that is not there, as a GAN's output is."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = wrap(name, addon=None, precision="fp32").backbone.module

    def forward(self, image: Tensor) -> Tensor:
        restored = self.model(image).float()
        detail = restored - ops.blur(ops.blur(restored))
        return restored + 0.4 * (detail + detail.roll((2, 3), (2, 3)))


def further_tasks(weights: Path) -> list[Task]:
    """Beside DCTLSA x4 on clean inputs, which has a weight of 1."""
    x4, x2, bicubic = weights / "DCTLSA_x4.pth", weights / "DCTLSA_x2.pth", nn.Identity()
    return [
        Task("tiny-edsr-x4", weight=0.22),
        Task("tiny-real-x4", weight=0.17),
        Task("tiny-real-x4", everyday(4), 0.83),
        Task(x4, everyday(4), 0.11),
        Task(Inventive("tiny-real-x4"), everyday(4), 0.25),
        Task(x2, weight=0.22),
        Task("tiny-edsr-x2", weight=0.17),
        Task("tiny-edsr-x2", everyday(2), 0.11),
        Task("tiny-real-x4", everyday(2), 0.17, scale=2),
        Task("tiny-real-x4", everyday(6), 0.08, scale=6),
        Task(bicubic, weight=0.11, scale=3),
        Task(bicubic, weight=0.08, scale=8),
        Task(bicubic, everyday(1.5), 0.06, scale=1.5),
        Task(bicubic, "jpeg:70-98@0.5", 0.2),
        Task("tiny-denoise", "noise:10-55", 0.39),
        Task("tiny-denoise", "blur:0.3-0.7@0.5,camera:2-24,jpeg:75-98@0.6", 0.39),
        Task("tiny-denoise", f"blur:0.5-2.6,{SOFT}", 0.26),
        Task("tiny-denoise", f"defocus:1-6,{SOFT}", 0.11),
        Task("tiny-denoise", f"shake:5-25,{SOFT}", 0.16),
        Task("tiny-denoise", f"blur:0.2-2@0.55,enlarged:2-4,{SOFT}", 0.2),
        Task("tiny-jpeg", "jpeg:7-50", 0.3),
    ]


def licence_facts(data: Path) -> str:
    with (data / "SOURCES.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        terms = [row["licence"] for row in rows if row["output"].startswith(FOLDERS)]
    unstated = sum("unstated" in text for text in terms)
    return f"{len(terms)} photos, of which {unstated} have no stated licence."


def save_half(module: nn.Module, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({n: w.half().cpu().contiguous() for n, w in module.state_dict().items()}, path)


def show(progress: Progress) -> None:
    if progress.phase == "training" and progress.done % 100 == 0:
        print(f"step {progress.done}: loss {progress.loss:.3f}. {progress.verdict()}", flush=True)


def main(data: Path, run: Path, **changes: int | None) -> None:
    config = SETTINGS.replace(**{name: value for name, value in changes.items() if value})
    torch.manual_seed(config.seed)
    matcher = load_matcher("coarse", weights=None)
    addon = AddonConfig(preset="standard")
    restorer = wrap(data / "weights/DCTLSA_x4.pth", addon=addon, split="image", matchers=matcher)
    folders, also = [data / name for name in FOLDERS], further_tasks(data / "weights")
    last = train(restorer, folders, run, config, also=also, train_matcher=True, on_progress=show)
    save_half(restorer.network.addon, run / "weights/standard" / WEIGHTS)
    save_half(matcher, run / "weights/coarse.safetensors")
    (run / "weights/standard" / CONFIG).write_bytes((run / CONFIG).read_bytes())
    print(f"{config.steps} steps on {licence_facts(data)} Validation: {last.verdict()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    for name in ("--steps", "--batch-size", "--crop"):
        parser.add_argument(name, type=int)
    main(**vars(parser.parse_args()))
