"""The hooks that plugins implement. Importing this file imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import pluggy

if TYPE_CHECKING:
    from rebair_sdk.backbones.adaptation import Adaptation
    from rebair_sdk.backbones.spec import BackboneSpec
    from rebair_sdk.backbones.state_dicts import Weights
    from rebair_sdk.matching.matcher import Matcher
    from rebair_sdk.utils.files import PathLike

hookspec = pluggy.HookspecMarker("rebair")
hookimpl = pluggy.HookimplMarker("rebair")

T = TypeVar("T")

BUILT_IN = -10
"""The priority of our own claims, which a plugin's default of 0 beats."""


@dataclass(frozen=True)
class Offer(Generic[T]):
    """Something that users ask for by name. `load` runs only then, so import heavy things there."""

    name: str
    summary: str
    load: Callable[..., T]
    licence: str = "Apache-2.0"


@dataclass(frozen=True)
class Claim:
    """A plugin's bid for a model. The highest priority wins; its `load` gets `wrap`'s settings."""

    load: Callable[..., BackboneSpec | None]
    """None means that, on a closer look, the model is not one of the plugin's."""
    priority: int = 0


def claim_by_keys(
    keys: Collection[str],
    from_weights: Callable[..., BackboneSpec],
    from_module: Callable[..., BackboneSpec],
    priority: int = 0,
) -> tuple[Callable[..., Claim | None], Callable[..., Claim | None]]:
    """`rebair_claim_weights` and `rebair_claim_module` for a state dict with all of `keys`."""

    def claim(load: Callable[..., BackboneSpec], weights: Weights) -> Claim | None:
        return Claim(load, priority) if weights.keys() >= set(keys) else None

    return (
        hookimpl(lambda weights: claim(partial(from_weights, weights), weights)),
        hookimpl(lambda model, weights: claim(partial(from_module, model), weights)),
    )


class Hooks(Protocol):
    @hookspec
    def rebair_claim_weights(self, weights: Weights) -> Claim | None:
        """Claim a checkpoint, given as a flat float32 state dict."""

    @hookspec
    def rebair_claim_module(self, model: Any, weights: Weights) -> Claim | None:
        """Claim a live object. Never run or change it. `weights` is its state dict, or empty."""

    @hookspec
    def rebair_backbones(self) -> Iterable[Offer[PathLike]]:
        """Give names to checkpoints. `load` returns a path, a URL or "hf://org/repo/file"."""

    @hookspec
    def rebair_matchers(self) -> Iterable[Offer[Matcher]]:
        """Offer matchers. `load` gets the options of `load_matcher`."""

    @hookspec
    def rebair_adaptations(self) -> Iterable[Offer[Adaptation]]:
        """Offer ways to adapt a backbone at test time."""
