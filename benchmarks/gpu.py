"""Warm times on a GPU, placing included. Each call gets references that it has not seen.

python benchmarks/gpu.py [PART]...
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import torch
from common import JOBS, as_files, job, seconds
from torch import Tensor

from rebair_sdk import Restorer, wrap
from rebair_sdk.inference import network_runner

BACKBONE = "tiny-edsr-x4"


def report(name: str, work: Callable[[], object], repeats: int = 15) -> None:
    def finished() -> None:
        work()
        torch.cuda.synchronize()

    start = time.perf_counter()
    finished()
    first = time.perf_counter() - start
    torch.cuda.reset_peak_memory_stats()
    taken = seconds(finished, repeats)
    memory = torch.cuda.max_memory_allocated() / 2**30
    print(f"{name:50} {taken * 1000:7.1f} ms {memory:5.1f} GB  (first: {first:.2f} s)", flush=True)


def on_gpu(name: str, batch: int = 1) -> tuple[Tensor, list[Tensor]]:
    """Each image of a batch has references of its own."""
    image, references = job(*JOBS[name])
    image, *references = (one.cuda().repeat(batch, 1, 1, 1) for one in (image, *references))
    return image, references


def three_jobs(restorer: Restorer, label: str) -> None:
    report(f"standard job{label}", partial(restorer, *on_gpu("standard job")))
    report(f"batch of 8{label}", partial(restorer, *on_gpu("standard job", 8)), 7)
    report(f"12 MP{label}", partial(restorer, *on_gpu("12 MP")), 2)


def tensors() -> None:
    restorer = wrap(BACKBONE)
    three_jobs(restorer, "")
    report("1.2 MP", partial(restorer, *on_gpu("1.2 MP")), 5)
    with patch.object(network_runner, "_MOST_PIXELS", 0):
        report("standard job, no CUDA graph", partial(restorer, *on_gpu("standard job")))
    sizes = count()

    def new_size() -> None:
        restorer(image[..., : 125 - 4 * next(sizes)], references)

    image, references = on_gpu("standard job")
    report("standard job, a new size each time", new_size, 3)
    three_jobs(wrap(BACKBONE, quality="fast"), ", fast")


def files() -> None:
    restorer = wrap(BACKBONE)
    for name, repeats in (("standard job", 7), ("12 MP", 1)):
        with tempfile.TemporaryDirectory() as folder:
            paths = as_files(Path(folder), *job(*JOBS[name]))
            report(f"{name}, restore", partial(restorer.restore, *paths), repeats)


def compiled() -> None:
    eager, restorer, arguments = (
        wrap(BACKBONE),
        wrap(BACKBONE, compile=True),
        on_gpu("standard job"),
    )
    report("standard job, compiled", partial(restorer, *arguments))
    difference = (restorer(*arguments) - eager(*arguments)).abs().mean()
    print(f"mean difference from eager: {255 * difference:.3f} grey levels")


PARTS = {part.__name__: part for part in (tensors, files, compiled)}

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
