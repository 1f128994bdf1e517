"""What a restorer takes in parameters and memory."""

import sys

import torch
from torch import nn

from rebair_sdk.evaluation.report import Parameters
from rebair_sdk.inference.restorer import Restorer


def count_parameters(restorer: Restorer) -> Parameters:
    def count(*modules: nn.Module) -> int:
        return sum(weight.numel() for weight in nn.ModuleList(modules).parameters())

    enhance = count(restorer, restorer.backbone.module)
    return Parameters(count(restorer), enhance, enhance + count(*restorer.matchers))


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def peak_memory_gb(device: torch.device) -> float | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
