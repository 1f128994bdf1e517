"""Fine-tune the shipped add-on, or train it and its matcher from nothing. It needs a large GPU.

python examples/recipes/standard_addon.py $REBAIR_DATA RUN [--start ADDON | --start nothing]

Run it again to resume. RUN/weights/ then holds the weights in fp16, in the layout of the package.
"""

import argparse
import copy
import csv
from collections import defaultdict
from pathlib import Path

import torch
from everyday import FOLDERS, everyday, save_half
from torch import Tensor, nn

from rebair_sdk import AddonConfig, Restorer, Task, TrainConfig, load_matcher, ops, train, wrap
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.inference.addon_files import CONFIG, WEIGHTS
from rebair_sdk.io import read_photo
from rebair_sdk.training import Progress

FINE_TUNING = TrainConfig(
    steps=5000,
    batch_size=40,
    crop=192,
    learning_rate=7e-4,
    max_references=5,
    unrelated_share=0.12,
    validation_share=0.03,
    validate_every=2000,
    fall_back=False,
)
FROM_NOTHING = FINE_TUNING.replace(steps=20_400, batch_size=24, learning_rate=2.2e-3)
SOFT = "noise:0-4@0.4,camera:1-5@0.2,jpeg:75-98@0.4"
RARELY = 1e-4


class Inventive(nn.Module):
    """Too sharp, with texture that is not there, as a GAN's output is."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = wrap(name, addon=None, precision="fp32").backbone.module

    def forward(self, image: Tensor) -> Tensor:
        restored = self.model(image).float()
        detail = restored - ops.blur(ops.blur(restored))
        return restored + 0.4 * (detail + detail.roll((2, 3), (2, 3)))


def further_tasks(shared: Path) -> list[Task]:
    """Beside DCTLSA x4 on clean inputs, which has a weight of 1."""
    x4, x2 = (shared / f"data/weights/DCTLSA_x{scale}.pth" for scale in (4, 2))
    sharpening, bicubic = shared / "prototype/blind.safetensors", nn.Identity()
    return [
        Task("blind", weight=0.5),
        Task("blind", "jpeg:70-96", 0.55),
        Task("blind", everyday(4), 0.5),
        Task("blind", weight=0.15, scale=2),
        Task("blind", everyday(2), 0.2, scale=2),
        Task("blind", everyday(1.5), 0.06, scale=1.5),
        Task("blind", everyday(3), 0.06, scale=3),
        Task("blind", everyday(6), 0.06, scale=6),
        Task("blind", "jpeg:82-98@0.85", 0.3, scale=1),
        Task("blind", "jpeg:10-82", 0.12, scale=1),
        Task("blind", "camera:2-20,jpeg:75-98@0.6", 0.25, scale=1),
        Task("blind", "noise:5-55", 0.12, scale=1),
        Task("blind", f"blur:1-3.5,{SOFT}", 0.22, scale=1),
        Task("blind", f"defocus:2-7,{SOFT}", 0.1, scale=1),
        Task("blind", f"shake:6-26,{SOFT}", 0.35, scale=1),
        Task("blind", f"blur:0.2-2@0.55,enlarged:2-4,{SOFT}", 0.25, scale=1),
        Task("tiny-edsr-x4", weight=0.2),
        Task("tiny-real-x4", everyday(4), 0.2),
        Task("tiny-real-x4", "noise:0-25,bicubic,jpeg:25-80", 0.12),
        Task(x4, everyday(4), 0.08),
        Task(Inventive("tiny-real-x4"), everyday(4), 0.15),
        Task(x2, weight=0.35),
        Task("tiny-edsr-x2", weight=0.08),
        Task(bicubic, weight=0.1, scale=3),
        Task(bicubic, weight=0.06, scale=8),
        Task(bicubic, "jpeg:70-98@0.5", 0.08),
        Task("tiny-denoise", "noise:10-55", 0.3),
        Task("tiny-denoise", f"blur:1-2.6,{SOFT}", 0.12),
        Task("tiny-denoise", f"shake:5-25,{SOFT}", 0.1),
        Task("tiny-jpeg", "jpeg:7-50", 0.25),
        Task(sharpening, f"blur:0.8-3,{SOFT}", 0.08, scale=1),
    ]


@torch.no_grad()
def revive(restorer: Restorer, data: Path) -> None:
    """Units that hardly ever fire get no gradient. Start them anew, with no effect so far."""
    blocks = [m for m in restorer.network.addon.modules() if isinstance(m, ops.ResidualBlock)]
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record(layer: nn.Module, _: object, output: Tensor) -> None:
        seen[layer].append((output > 0).float().mean((0, 2, 3)))

    probe = copy.copy(restorer)
    probe.backbone = wrap("blind", device=restorer.device).backbone
    hooks = [block.first.register_forward_hook(record) for block in blocks]
    for number, scene in enumerate(find_scenes(data / FOLDERS[0])[::17]):
        photo, other = (ops.to_rgb(read_photo(path)) for path in scene.photos[:2])
        scale = (4, 2, 1)[number % 3]
        probe(ops.resize(photo, ops.scaled(ops.size_of(photo), 1 / scale)), other, scale)
    revived = 0
    for block, hook in zip(blocks, hooks, strict=True):
        hook.remove()
        dead = torch.stack(seen[block.first]).mean(0) < RARELY
        new = ops.ResidualBlock(len(dead)).to(dead.device)
        block.first.weight[dead], block.first.bias[dead] = new.first.weight[dead], 0
        block.second.weight[:, dead] = 0
        revived += int(dead.sum())
    print(f"Revived {revived} of {sum(len(block.first.bias) for block in blocks)} units.")


def licence_facts(data: Path) -> str:
    with (data / "SOURCES.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        terms = [row["licence"] for row in rows if row["output"].startswith(FOLDERS)]
    unstated = sum("unstated" in text for text in terms)
    return f"{len(terms)} photos, of which {unstated} have no stated licence."


def show(progress: Progress) -> None:
    if progress.phase == "training" and progress.done % 100 == 0:
        print(f"step {progress.done}: loss {progress.loss:.3f}. {progress.verdict()}", flush=True)


def main(shared: Path, run: Path, start: str, blend: float = 0, **changes: float | None) -> None:
    data, is_new = shared / "data", start == "nothing"
    config = FROM_NOTHING if is_new else FINE_TUNING
    config = config.replace(**{name: value for name, value in changes.items() if value})
    torch.manual_seed(config.seed)
    matcher = load_matcher("coarse", weights=None if is_new else "shipped")
    addon = AddonConfig(preset="standard") if is_new else start
    restorer = wrap(data / "weights/DCTLSA_x4.pth", addon=addon, split="image", matchers=matcher)
    if not is_new:
        revive(restorer, data)
    before = {name: w.clone() for name, w in restorer.network.addon.state_dict().items()}
    folders, also = [data / name for name in FOLDERS], further_tasks(shared)
    last = train(restorer, folders, run, config, also=also, train_matcher=is_new, on_progress=show)
    for name, weight in restorer.network.addon.state_dict().items():
        weight.lerp_(before[name], 0 if is_new else blend)
    save_half(restorer.network.addon, run / "weights/standard" / WEIGHTS)
    (run / "weights/standard" / CONFIG).write_bytes((run / CONFIG).read_bytes())
    if is_new:
        save_half(matcher, run / "weights/coarse.safetensors")
    print(f"{config.steps} steps on {licence_facts(data)} Validation: {last.verdict()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--start", default="auto")
    parser.add_argument(
        "--blend", type=float, default=0, help="The share of the start to mix back in at the end."
    )
    parser.add_argument("--learning-rate", type=float)
    for name in ("--steps", "--batch-size", "--crop", "--seed"):
        parser.add_argument(name, type=int)
    torch.backends.cuda.matmul.allow_tf32 = True
    main(**vars(parser.parse_args()))
