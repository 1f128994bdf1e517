"""Asking the plugins what a model is."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rebair_sdk import registry
from rebair_sdk.backbones.isolation import unwrapped
from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.backbones.state_dicts import flat_weights, without_prefixes
from rebair_sdk.errors import RebairError

_RANGES = ("pixel_range", "output_range")
"""Settings that every model has, so no plugin is asked about them."""


def describe(model: Any, plugin: str | None = None, /, **settings: Any) -> BackboneSpec:
    """What the plugins, or one of them, make of a state dict or a live object.

    With this, a plugin can leave the loading to another: `describe(weights, "spandrel")`.
    The plugin "none" asks no plugin.
    """
    model = unwrapped(model)
    ranges = {name: settings.pop(name) for name in _RANGES if name in settings}
    spec = None if plugin == "none" else next(_claimed(model, plugin, settings), None)
    spec = spec or _unclaimed(model, plugin, settings)
    if "output_range" in ranges:
        ranges.setdefault("pixel_range", spec.pixel_range or (0, 1))
    return replace(spec, **ranges)


def _claimed(model: Any, plugin: str | None, settings: Mapping[str, Any]) -> Iterator[BackboneSpec]:
    if isinstance(model, Mapping):
        claims = (
            registry.best_claim("rebair_claim_weights", plugin, weights=weights)
            for weights in without_prefixes(flat_weights(model, "It"))
        )
    else:
        live = model.state_dict() if isinstance(model, nn.Module) else {}
        claims = (
            registry.best_claim("rebair_claim_module", plugin, model=model, weights=weights)
            for weights in [live]
        )
    for name, claim in filter(None, claims):
        # Building a network draws random numbers, which are the caller's.
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            # Many published networks cause this as they are built, and users can do nothing.
            warnings.filterwarnings("ignore", "torch.meshgrid")
            try:
                spec = registry.call_with(claim.load, settings, "its plugin")
            except RebairError:
                raise
            except Exception as error:  # The plugin has a bug, or the model only resembles its own.
                raise RebairError(
                    f"The plugin '{name}' failed on it ({registry.cause_of(error)}): if that is "
                    "not its architecture, build the model yourself and pass it to wrap() with "
                    'plugin="none".'
                ) from error
        if spec:
            yield spec


def _unclaimed(model: Any, plugin: str | None, settings: Mapping[str, Any]) -> BackboneSpec:
    if plugin not in (None, "none"):
        raise RebairError(f"The plugin '{plugin}' does not know this model.")
    if isinstance(model, Mapping):
        raise RebairError(
            "No installed plugin knows its architecture, so build the model yourself and pass it "
            "to wrap(), or install a plugin for it."
        )
    if not isinstance(model, nn.Module | BackboneSpec):
        raise RebairError("No plugin knows it, so give an nn.Module, a checkpoint or a name.")
    if settings:
        raise RebairError(
            f"No plugin knows it, so it takes no settings but {' and '.join(_RANGES)}."
        )
    return model if isinstance(model, BackboneSpec) else BackboneSpec(model, type(model).__name__)
