"""Two short runs on $REBAIR_DATA/data/train, each scored on data/eval, which neither has seen.

torchrun --nproc-per-node 2 benchmarks/training.py features RUN
torchrun --nproc-per-node 2 benchmarks/training.py small RUN

The first gives the shipped add-on feature paths. The second trains the preset `small` from nothing.
"""

import sys
import time
from pathlib import Path

import torch
from common import DATA

from rebair_sdk import (
    AddonConfig,
    Processes,
    Progress,
    TrainConfig,
    evaluate,
    join_processes,
    train,
    wrap,
)

BACKBONE = "tiny-edsr-x4"
FEATURES = TrainConfig.from_toml(Path(__file__).parents[1] / "configs/features.toml")
SMALL = TrainConfig(
    steps=300, batch_size=4, crop=48, max_references=2, longest_side=400, validation_share=0.06
)
RUNS = {"features": ("auto", FEATURES), "small": (AddonConfig(preset="small"), SMALL)}


def measure(name: str, run: Path, processes: Processes) -> None:
    def say(text: str) -> None:
        if processes.leads:
            print(f"{time.perf_counter() - start:.0f} s: {text}", flush=True)

    def note(progress: Progress) -> None:
        if progress.phase == "training" and progress.done in (1, progress.total // 2):
            say(str(progress))

    addon, config = RUNS[name]
    torch.manual_seed(config.seed)
    restorer, start = wrap(BACKBONE, addon=addon, split="features"), time.perf_counter()
    say(str(train(restorer, DATA / "train", run, config, on_progress=note, processes=processes)))
    for scored in [run, addon] if addon == "auto" else [run]:
        report = evaluate(wrap(BACKBONE, addon=scored), DATA / "eval", processes=processes)
        say(f"{scored} gains {report.mean.gain:+.3f} dB")


if __name__ == "__main__":
    with join_processes() as joined:
        measure(sys.argv[1], Path(sys.argv[2]), joined)
