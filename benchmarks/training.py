"""Two short runs on $REBAIR_DATA/data/train, each scored on data/eval, which neither has seen.

python benchmarks/training.py features RUN      feature paths for the shipped add-on
python benchmarks/training.py small RUN         the preset `small`, from nothing
"""

import sys
import time
from pathlib import Path

import torch
from common import DATA

from rebair_sdk import AddonConfig, Progress, TrainConfig, evaluate, train, wrap

BACKBONE = "tiny-edsr-x4"
FEATURES = TrainConfig.from_toml(Path(__file__).parents[1] / "configs/features.toml")
SMALL = TrainConfig(
    steps=300, batch_size=8, crop=48, max_references=2, longest_side=400, validation_share=0.06
)
RUNS = {"features": ("auto", FEATURES), "small": (AddonConfig(preset="small"), SMALL)}


def note_start(progress: Progress) -> None:
    if progress.phase == "training" and progress.done == 1:
        print(f"matched after {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    (addon, config), run = RUNS[sys.argv[1]], Path(sys.argv[2])
    torch.manual_seed(config.seed)
    restorer, start = wrap(BACKBONE, addon=addon, split="features"), time.perf_counter()
    last = train(restorer, DATA / "train", run, config, on_progress=note_start)
    print(f"{time.perf_counter() - start:.0f} s in all; validation gain {last.gain}", flush=True)
    for name in [run, addon] if addon == "auto" else [run]:
        gain = evaluate(wrap(BACKBONE, addon=name), DATA / "eval").mean.gain
        print(f"gain of {name}: {gain:+.3f} dB", flush=True)
