"""From whatever the user calls a model to a `Backbone`."""

import copy
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from rebair_sdk import registry
from rebair_sdk.backbones import downloads
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.checkpoints import read_weights
from rebair_sdk.backbones.claims import describe
from rebair_sdk.backbones.confirmation import Settings, confirm_settings, with_agreeing_split
from rebair_sdk.backbones.discovery import discover
from rebair_sdk.backbones.frozen import FrozenModel
from rebair_sdk.backbones.isolation import private_copy
from rebair_sdk.backbones.spec import BackboneSpec, Split
from rebair_sdk.backbones.state_dicts import Weights
from rebair_sdk.errors import RebairError, RebairWarning
from rebair_sdk.utils.devices import checked_device, default_device
from rebair_sdk.utils.files import PathLike, as_path


def load_backbone(
    model: Any,
    split: str = "auto",
    plugin: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
) -> Backbone:
    """The arguments are those of `wrap`."""
    if isinstance(model, Backbone):
        return copy.copy(model)
    given = settings or {}
    is_file = isinstance(model, str | os.PathLike)
    if is_file:
        shown = downloads.without_secrets(str(model)) if downloads.is_remote(model) else str(model)
        model = _read(model)
    else:
        shown = f"the {type(model).__name__}"

    spec = _described(model, shown, plugin, given)
    if is_file:
        name, home = Path(shown).name, default_device() if device == "auto" else device
    else:
        name, tensors = spec.architecture, chain(spec.module.parameters(), spec.module.buffers())
        home = next((tensor.device for tensor in tensors), torch.device("cpu"))
    place = checked_device(home if device == "auto" else device)

    def rebuilt(alternative: Settings) -> FrozenModel | None:
        try:
            return _frozen(describe(model, plugin, **{**given, **alternative}), place)
        except RebairError:
            return None  # A plugin may pass on another's spec, and take no settings itself.

    # Some models draw random numbers as they run, which are the caller's.
    with torch.random.fork_rng(devices=[]):
        frozen, agrees = _frozen(spec, place), True
        # A live module may have an architecture's weights and a forward pass of its own.
        if isinstance(spec.split, Split) and not isinstance(model, Mapping):
            agreeing = with_agreeing_split(frozen, rebuilt)
            frozen, agrees = agreeing or frozen, agreeing is not None
        frozen = confirm_settings(frozen, name, rebuilt)
    chosen = _chosen_split(split, frozen.spec, agrees, name)
    frozen = replace(frozen, spec=replace(frozen.spec, split=chosen))
    backbone = Backbone(frozen, name, given)
    if split not in ("auto", "image"):
        _ = backbone.feature_channels  # A layer that cannot be split at is refused here.
    return backbone


def _frozen(spec: BackboneSpec, device: torch.device) -> FrozenModel:
    """A private copy of the spec's module, with whatever trial runs have to find filled in."""
    spec = replace(spec, module=private_copy(spec.module).to(device, torch.float32))
    return FrozenModel(spec if spec.scale else discover(spec, device), device)


def _read(source: PathLike) -> Weights:
    if isinstance(source, str) and (offer := registry.find_offer("rebair_backbones", source)):
        source = registry.load_found(offer, f"the backbone '{source}'", {})
    if downloads.is_remote(source):
        return downloads.fetch_weights(str(source))
    if not Path(source).suffix and not as_path(source).exists():
        raise RebairError(
            f"The backbone '{source}' is neither a file nor a name that `rebair plugins` lists."
        )
    return read_weights(source)


def _described(model: Any, shown: str, plugin: str | None, settings: Settings) -> BackboneSpec:
    try:
        return describe(model, plugin, **settings)
    except RebairError as error:
        cause = str(error)
        raise RebairError(f"Cannot load {shown}: {cause[0].lower()}{cause[1:]}") from error


def _chosen_split(split: str, spec: BackboneSpec, agrees: bool, name: str) -> str | Split | None:
    if split not in ("auto", "features"):
        return None if split == "image" else split
    if split == "features" and not (spec.split and agrees):
        raise RebairError(
            f"No plugin knows where to split {name}: name its last layer as the split."
        )
    if not agrees:
        message = (
            f"The encoder and decoder for {name} do not give this module's output, so they are "
            'not used: pass split="image", or the name of its last layer.'
        )
        warnings.warn(message, RebairWarning, stacklevel=4)
    return spec.split if agrees else None
