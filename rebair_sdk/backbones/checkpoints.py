"""Reading weight files without running anything in them."""

import argparse
import pickle
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike, existing_file

Weights = dict[str, Tensor]

# In order of preference: averaged weights are the ones that authors publish figures for.
_NESTS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net", "sd")
_OPTIMISER = {"param_groups", "optimizer", "optimizers", "optimizer_states"}
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")

# Harmless records that training scripts save beside their weights.
_RECORDS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
    *(
        (np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
]


class _Skipped:
    """Takes the place of a pickled object, and does nothing."""


def read_weights(path: PathLike, skipping: Iterable[str] = ()) -> Weights:
    """The flat state dict in a checkpoint, on the CPU, in float32, without wrapper prefixes.

    Pickled objects are refused, except those of the classes named in `skipping`, which are dropped.
    """
    path = existing_file(path, "checkpoint")
    return flat_weights(
        _read(path, [*_RECORDS, *((_Skipped, name) for name in skipping)]), str(path)
    )


def flat_weights(content: Any, origin: str) -> Weights:
    while isinstance(content, Mapping):
        nests = [key for key in _NESTS if key in content] or list(content)[: len(content) == 1]
        if not nests or not isinstance(content[nests[0]], Mapping):
            break
        content = content[nests[0]]
    if (
        isinstance(content, Mapping)
        and not any(isinstance(v, Tensor) for v in content.values())
        and _OPTIMISER & content.keys()
    ):
        raise RebairError(
            f"{origin} holds an optimiser's state: use the model file saved beside it."
        )
    entries = content.items() if isinstance(content, Mapping) else ()
    weights = {
        _WRAPPERS.sub("", name): value.float() if value.is_floating_point() else value
        for name, value in entries
        if isinstance(name, str) and isinstance(value, Tensor)
    }
    if not weights:
        raise RebairError(
            f"{origin} holds no model weights: save the model's state_dict() instead."
        )
    return weights


def _read(path: Path, allowed: list[Any]) -> Any:
    if path.suffix.lower() == ".onnx":
        raise RebairError(f"{path} is an ONNX model, which is not supported: use a PyTorch file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        refused = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if refused or "TorchScript" in str(error):
            raise RebairError(
                f"{path} holds code or Python objects, which are never loaded: "
                "if you trust it, save its state_dict() to a new file and use that."
            ) from error
        raise RebairError(
            f"{path} is cut short, damaged or not a checkpoint: download or save it again."
        ) from error
