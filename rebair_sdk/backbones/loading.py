"""From whatever the user calls a model to a `Backbone`."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rebair_sdk import registry
from rebair_sdk.backbones import downloads
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.checkpoints import Weights, flat_weights, read_weights
from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import PathLike, as_path
from rebair_sdk.hooks import Claim
from rebair_sdk.precision import checked_device


def load_backbone(
    model: Any,
    split: str = "auto",
    plugin: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
) -> Backbone:
    """The arguments are those of `wrap`."""
    settings = settings or {}
    if isinstance(model, str | os.PathLike):
        shown = downloads.without_secrets(str(model)) if downloads.is_remote(model) else str(model)
        weights = _read(model)
        with _blaming(shown):
            spec, name = describe(weights, plugin, **settings), Path(shown).name
        home = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    else:
        with _blaming(f"the {type(model).__name__}"):
            spec = describe(model, plugin, **settings)
        name, tensors = spec.architecture, chain(spec.module.parameters(), spec.module.buffers())
        home = next((tensor.device for tensor in tensors), torch.device("cpu"))
    if split == "features" and spec.split is None:
        raise RebairError(
            f"No plugin knows where to split {name}: name its last layer as the split."
        )
    if split not in ("auto", "features"):
        spec = replace(spec, split=None if split == "image" else split)
    backbone = Backbone(spec, name, checked_device(home if device == "auto" else device), settings)
    if split not in ("auto", "image"):
        _ = backbone.feature_channels  # A layer that cannot be split at is refused here.
    return backbone


def describe(model: Any, plugin: str | None = None, /, **settings: Any) -> BackboneSpec:
    """What the plugins, or one of them, make of a state dict or a live object.

    With this, a plugin can leave the loading to another: `describe(weights, "spandrel")`.
    """
    while (inner := _unwrapped(model)) is not model:
        model = inner
    claim: Claim | None
    if isinstance(model, Mapping):
        weights = flat_weights(model, "It")
        claim = registry.best_claim("rebair_claim_weights", plugin, weights=weights)
    else:
        weights = model.state_dict() if isinstance(model, nn.Module) else {}
        claim = registry.best_claim("rebair_claim_module", plugin, model=model, weights=weights)
    if claim:
        # Building a network draws random numbers, which are the caller's.
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            # Many published networks cause this as they are built, and users can do nothing.
            warnings.filterwarnings("ignore", "torch.meshgrid")
            return registry.call_with(claim.load, settings, "its plugin")
    if not isinstance(model, nn.Module | BackboneSpec):
        raise RebairError("No plugin knows it, so give an nn.Module, a checkpoint or a name.")
    if settings:
        raise RebairError("No plugin knows it, so it takes no settings.")
    return model if isinstance(model, BackboneSpec) else BackboneSpec(model, type(model).__name__)


def _read(source: PathLike) -> Weights:
    named = registry.offers("rebair_backbones")
    if isinstance(source, str) and source in named:
        source = named[source].load()
    if downloads.is_remote(source):
        return downloads.fetch_weights(str(source))
    if not Path(source).suffix and not as_path(source).exists():
        raise RebairError(
            f"The backbone '{source}' is neither a file nor a name that `rebair plugins` lists."
        )
    return read_weights(source)


@contextmanager
def _blaming(model: str) -> Iterator[None]:
    try:
        yield
    except RebairError as error:
        cause = str(error)
        raise RebairError(f"Cannot load {model}: {cause[0].lower()}{cause[1:]}") from error
    except Exception as error:  # Weights that only resemble an architecture fail in many ways.
        raise RebairError(
            f"Cannot load {model}: it only resembles a known architecture ({first_line(error)}), "
            "so build the model yourself and pass it to wrap()."
        ) from error


def _unwrapped(model: Any) -> Any:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model.module
    return getattr(model, "_orig_mod", model)  # What torch.compile wraps.
