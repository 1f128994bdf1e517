"""Safetensors files that hold weights, optimizer states and versioned JSON."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.optim import Optimizer

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.utils.files import PathLike, as_path, existing_file, write_bytes


def write_state(
    path: PathLike, kind: str, facts: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    """Atomically. `facts` has a `format_version`, and is stored as JSON under the key `kind`."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(as_path(path), safetensors.torch.save(stored, {kind: json.dumps(facts)}))


def read_state(path: PathLike, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What `write_state` wrote, in a format version up to `newest`."""
    path = existing_file(path, "saved state")
    try:
        with safe_open(path, "pt") as file:
            facts = dict(json.loads((file.metadata() or {}).get(kind, "{}")))
        tensors = safetensors.torch.load(path.read_bytes())
    except (SafetensorError, ValueError, TypeError, OSError, RecursionError) as error:
        raise RebairError(f"Cannot read {path}: it is damaged ({first_line(error)}).") from error
    check_format_version(facts.get("format_version"), newest, path)
    return facts, tensors


def check_format_version(found: object, newest: int, path: Path) -> None:
    if not isinstance(found, int) or found < 1:
        raise RebairError(f"{path} was not written by rebair-sdk: it has no format version.")
    if found > newest:
        raise RebairError(f"{path} has format version {found}, which needs a newer rebair-sdk.")


def moments_of(optimizers: Sequence[Optimizer]) -> dict[str, Tensor]:
    """Named `optimizerN/INDEX.KEY`."""
    return {
        f"optimizer{number}/{index}.{key}": value
        for number, optimizer in enumerate(optimizers)
        for index, state in optimizer.state_dict()["state"].items()
        for key, value in state.items()
    }


def load_moments(optimizers: Sequence[Optimizer], tensors: Mapping[str, Tensor]) -> None:
    """Copies of those in `tensors` that `moments_of` named."""
    for number, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            if name.startswith(prefix := f"optimizer{number}/"):
                index, _, key = name.removeprefix(prefix).partition(".")
                state[int(index)][key] = tensor.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
