"""What a step of fine-tuning costs, behind tiny-edsr-x4 with feature paths, on $REBAIR_DATA.

python benchmarks/training.py [BATCH_SIZE CROP MAX_REFERENCES]
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from common import TRAINING_FOLDERS

from rebair_sdk import TrainConfig, wrap
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.training.batches import Batch, make_batch
from rebair_sdk.training.dataset import Pool
from rebair_sdk.training.schedule import Schedule
from rebair_sdk.training.tasks import load_tasks
from rebair_sdk.training.trainer import Trainer
from rebair_sdk.utils.distributed import ALONE

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from device_work import DeviceWork

WARM_UP, SECONDS = 2, 20


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def batch_at(step: int) -> Batch:
    return make_batch(loaded, tasks, config, step, range(step * size, (step + 1) * size))


if __name__ == "__main__":
    given = dict(
        zip(("batch_size", "crop", "max_references"), map(int, sys.argv[1:]), strict=False)
    )
    restorer = wrap("tiny-edsr-x4", split="features")
    config = TrainConfig(**given).completed(restorer, {}, ALONE)
    tasks, size = load_tasks(restorer, config, []), config.batch_size
    scenes = [scene for folder in TRAINING_FOLDERS for scene in find_scenes(folder)[::5]]
    with ThreadPoolExecutor() as readers:
        loaded = Pool(scenes, tasks[0], config, readers).after(0)
    trainer, scheduled = Trainer(restorer.network, config, ALONE, False), Schedule(config, 2)[0]

    times: list[tuple[float, float]] = []
    while sum(map(sum, times[WARM_UP:])) < SECONDS:
        start, batch, made = now(), batch_at(len(times)), now()
        trainer.learn([batch], scheduled)
        times.append((made - start, now() - made))
    making, learning = torch.tensor(times[WARM_UP:]).mean(0).tolist()
    with DeviceWork() as for_batch:
        batch = batch_at(0)
    with DeviceWork() as for_update:
        trainer.learn([batch], scheduled)
    print(
        f"{size} crops of {config.crop} pixels, {len(batch.flow)} references, {restorer.device}: "
        f"{making + learning:.3f} s a step, {making / (making + learning):.0%} for the batch; "
        f"{for_batch.calls} + {for_update.calls} torch calls"
    )
