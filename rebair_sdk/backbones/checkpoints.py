"""Reading weight files without running anything in them."""

import argparse
import pickle
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from rebair_sdk.backbones.pickle_protocols import in_protocol_2
from rebair_sdk.backbones.state_dicts import Weights, flat_weights
from rebair_sdk.errors import RebairError
from rebair_sdk.utils.files import PathLike, existing_file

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

_loading = threading.Lock()
"""torch keeps one list of safe globals for all threads."""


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


def _read(path: Path, allowed: list[Any]) -> Any:
    if path.suffix.lower() == ".onnx":
        raise RebairError(f"{path} is an ONNX model, which is not supported: use a PyTorch file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with _loading, warnings.catch_warnings(action="ignore"):
            # The context takes away all that it was given, even what the caller had added before.
            ours = set(allowed) - set(torch.serialization.get_safe_globals())
            with torch.serialization.safe_globals(list(ours)):
                return torch.load(in_protocol_2(path), map_location="cpu", weights_only=True)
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
