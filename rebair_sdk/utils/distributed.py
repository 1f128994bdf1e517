"""Working together with the other processes that `torchrun` started, on any number of machines."""

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from rebair_sdk.errors import RebairError
from rebair_sdk.utils.devices import default_device

T = TypeVar("T")

# A process that has restored its share of a folder waits for the slowest one.
_LONGEST_WAIT = timedelta(days=7)


@dataclass(frozen=True)
class Processes:
    """By default, this one alone. All processes must call the methods that talk, in one order."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1
    """The same on this machine."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.count]

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.gather(None)

    def map(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Each does the work on its share, and all get all the results, in the items' order."""
        shares = self.gather([work(item) for item in self.share(items)])
        return [shares[index % self.count][index // self.count] for index in range(len(items))]

    def from_main(self, work: Callable[[], T]) -> T:
        """The main process does the work, and all get its result, or its `RebairError`."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome = [work()] if self.is_main else outcome
        except RebairError as error:
            outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], RebairError):
            raise outcome[0]
        return outcome[0]

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.count == 1:
            return
        joined = torch.cat([tensor.flatten() for tensor in tensors]).div_(self.count)
        dist.all_reduce(joined)
        for tensor, mean in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


ALONE = Processes()


@contextmanager
def join_processes(device: str = "auto") -> Iterator[Processes]:
    """Meet the other processes under `torchrun`, and make `cuda` mean this one's own GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        yield ALONE
        return
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpus = device.startswith("cuda") or (device == "auto" and default_device().type == "cuda")
    if on_gpus:
        if device not in ("auto", "cuda") or local_count > torch.cuda.device_count():
            raise RebairError(
                f"Each process needs a GPU of its own: start at most {torch.cuda.device_count()} "
                "on this machine, and choose their GPUs with CUDA_VISIBLE_DEVICES."
            )
        torch.cuda.set_device(local_rank)
    backend = "cpu:gloo,cuda:nccl" if on_gpus and dist.is_nccl_available() else "gloo"
    # Imported later, as optimizers do, it keeps the group's threads alive, and they abort the exit.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group(backend, timeout=_LONGEST_WAIT)
    try:
        yield Processes(dist.get_rank(), dist.get_world_size(), local_rank, local_count)
    finally:
        dist.destroy_process_group()
