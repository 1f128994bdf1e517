"""The data and the unit of time that the benchmarks share."""

import json
import os
import runpy
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from statistics import fmean, median

import torch
from torch import Tensor

from rebair_sdk import Restorer, psnr
from rebair_sdk.data.scenes import Scene, as_target, find_scenes
from rebair_sdk.io import Picture, read_photo, read_picture, write_picture
from rebair_sdk.ops import resize
from rebair_sdk.training.dataset import split_scenes

SHARED = Path(os.environ.get("REBAIR_DATA", "../shared"))
DATA = SHARED / "data"
TRAINING_FOLDERS = [DATA / "train", DATA / "singles"]
VALIDATION_SHARE = 0.06
EVAL_SCENES = find_scenes(DATA / "eval")
SCENE = DATA / "eval/medium_sceaux"
# The output's height and width, and the number of references of that size.
JOBS = {"standard job": (332, 500, 5), "1.2 MP": (948, 1264, 3), "12 MP": (3000, 4000, 3)}


def job(height: int, width: int, count: int) -> tuple[Tensor, list[Tensor]]:
    """An input for an output of this size, and references of this size."""
    references = [read_photo(path) for path in sorted(SCENE.glob("ref*"))[:count]]
    image = resize(read_photo(SCENE / "target.png"), (height // 4, width // 4))
    return image, [resize(reference, (height, width)) for reference in references]


def as_files(folder: Path, image: Tensor, references: Iterable[Tensor]) -> tuple[Path, Path]:
    write_picture(Picture(image), folder / "input.png")
    for index, reference in enumerate(references):
        write_picture(Picture(reference), folder / f"references/{index}.jpg")
    return folder / "input.png", folder / "references"


def validation_scenes() -> list[Scene]:
    """Those that the classifier and the `ccn` recipe hold out."""
    scenes = [scene for folder in TRAINING_FOLDERS for scene in find_scenes(folder)]
    return split_scenes(scenes, VALIDATION_SHARE)[1]


def unrelated_to(scene: Scene) -> Path:
    """The first reference of the scene half the list away."""
    return EVAL_SCENES[EVAL_SCENES.index(scene) - len(EVAL_SCENES) // 2].photos[1]


def set5_psnr(restorer: Restorer) -> float:
    """On its standard inputs."""
    scale, scores = restorer.backbone.scale, []
    for path in sorted(DATA.glob("set5/HR/*.png")):
        result = restorer.restore(DATA / f"set5/LR_bicubic/X{scale}/{path.stem}x{scale}.png")
        scores.append(psnr(result.image, as_target(read_picture(path).colour, scale, 3)))
    return fmean(scores)


def stand_in(case: str, folder: Path) -> Path:
    """A checkpoint with a published one's keys and shapes, and random values."""
    tools = runpy.run_path(str(SHARED / "parity/fill.py"))
    manifest = json.loads((SHARED / "parity" / case / "manifest.json").read_text())
    torch.save(tools["as_checkpoint"](manifest, tools["fill"](manifest)), folder / f"{case}.pth")
    return folder / f"{case}.pth"


@cache
def yardstick() -> float:
    return runpy.run_path(str(SHARED / "yardstick.py"))["yardstick"]()


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def report(name: str, taken: float, note: str = "") -> None:
    print(f"{name:52} {taken:7.2f} s {taken / yardstick():7.1f} yardsticks  {note}", flush=True)
