"""Why `tiny` warps pixels: the same network with the paper's alignments, for equally many steps.

python benchmarks/alignment.py
"""

import tempfile
import time
from pathlib import Path

import torch
from common import DATA

from rebair_sdk import AddonConfig, TrainConfig, train, wrap

SCENES = sorted((DATA / "train").iterdir())[::5]
CONFIG = TrainConfig(steps=300, batch_size=8, validation_share=0.25)

if __name__ == "__main__":
    for alignments in (("pixels", "pixels"), ("post", "pre")):
        torch.manual_seed(0)
        tiny = zip(AddonConfig().stages, alignments, strict=True)
        stages = [stage.model_copy(update={"alignment": alignment}) for stage, alignment in tiny]
        restorer = wrap("tiny-edsr-x4", addon=AddonConfig(stages=stages), split="image")
        with tempfile.TemporaryDirectory() as scratch:
            data, start = Path(scratch), time.perf_counter()
            for scene in SCENES:
                (data / scene.name).symlink_to(scene.resolve())
            last = train(restorer, data, data / ".addon", CONFIG)
        print(
            f"{alignments}: {last.gain:+.2f} dB in {time.perf_counter() - start:.0f} s", flush=True
        )
