"""From whatever the user calls a model to a `Backbone`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rebair_sdk import registry
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.checkpoints import read_weights
from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.precision import checked_device


def load_backbone(
    model: Any,
    split: str = "auto",
    plugin: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
) -> Backbone:
    """The arguments are those of `wrap`."""
    if isinstance(model, str | os.PathLike):
        spec, name = _from_file(model, plugin, settings or {}), Path(model).name
        home = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    else:
        spec = _from_object(model, plugin, settings or {})
        name, tensors = spec.architecture, chain(spec.module.parameters(), spec.module.buffers())
        home = next((tensor.device for tensor in tensors), torch.device("cpu"))
    if split != "auto":
        spec = replace(spec, split=None if split == "image" else split)
    backbone = Backbone(spec, name, checked_device(home if device == "auto" else device))
    if split not in ("auto", "image"):
        _ = backbone.feature_channels  # A layer that cannot be split at is refused here.
    return backbone


def _from_file(source: Any, plugin: str | None, settings: Mapping[str, Any]) -> BackboneSpec:
    named = registry.offers("rebair_backbones")
    if isinstance(source, str) and source in named:
        source = named[source].load()
    elif not Path(source).suffix and not Path(source).expanduser().exists():
        raise RebairError(
            f"The backbone '{source}' is neither a file nor one of these names: {', '.join(named)}."
        )
    weights = read_weights(source)
    try:
        claim = registry.best_claim("rebair_claim_weights", plugin, weights=weights)
        if claim is None:
            raise RebairError(
                "no installed plugin knows its architecture; build the model "
                "yourself and pass it to wrap(), or install a plugin for it."
            )
        return claim.load(**settings)
    except Exception as error:  # Weights that only resemble an architecture fail in many ways.
        raise RebairError(f"Cannot load {source}: {first_line(error)}.") from error


def _from_object(model: Any, plugin: str | None, settings: Mapping[str, Any]) -> BackboneSpec:
    if isinstance(model, BackboneSpec):
        return model
    while (inner := _unwrapped(model)) is not model:
        model = inner
    name = type(model).__name__
    if claim := registry.best_claim("rebair_claim_module", plugin, model=model):
        try:
            return claim.load(**settings)
        except Exception as error:
            raise RebairError(f"Cannot wrap the {name}: {first_line(error)}.") from error
    if not isinstance(model, nn.Module):
        raise RebairError(f"Cannot wrap a {name}: give an nn.Module, a checkpoint or a name.")
    if settings:
        raise RebairError(f"No plugin knows the {name} module, so it takes no settings.")
    return BackboneSpec(model, name)


def _unwrapped(model: Any) -> Any:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model.module
    return getattr(model, "_orig_mod", model)  # What torch.compile wraps.
