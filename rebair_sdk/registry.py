"""Loading plugins on first use, each on its own, and asking them questions."""

import inspect
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, Literal

import pluggy

from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.hooks import Claim, Hooks, Offer, T

OfferHook = Literal["rebair_backbones", "rebair_matchers", "rebair_adaptations"]
ClaimHook = Literal["rebair_claim_weights", "rebair_claim_module"]

broken: dict[str, str] = {}
"""Why each plugin that failed did so."""

_manager = pluggy.PluginManager("rebair")
_manager.add_hookspecs(Hooks)
_loading = threading.RLock()
_loaded = False


def manager() -> pluggy.PluginManager:
    global _loaded
    with _loading:
        if not _loaded:
            _loaded = True
            for entry_point in entry_points(group="rebair"):
                with _isolated(entry_point.name):
                    _manager.register(entry_point.load(), entry_point.name)
    return _manager


@contextmanager
def using_plugin(plugin: object, name: str) -> Iterator[None]:
    """Register a plugin that is not installed, for the length of a `with` block."""
    manager().register(plugin, name)
    try:
        yield
    finally:
        manager().unregister(name=name)
        broken.pop(name, None)


def offers_by_plugin(hook: OfferHook) -> dict[str, list[Offer[Any]]]:
    found = {}
    for implementation in getattr(manager().hook, hook).get_hookimpls():
        with _isolated(implementation.plugin_name):
            found[implementation.plugin_name] = list(implementation.function())
    return found


def offers(hook: OfferHook) -> dict[str, Offer[Any]]:
    found = (offer for group in offers_by_plugin(hook).values() for offer in group)
    return {offer.name: offer for offer in sorted(found, key=lambda offer: offer.name)}


def load_offer(hook: OfferHook, kind: str, name: str, **options: Any) -> Any:
    known = offers(hook)
    if name not in known:
        failed = f" (these plugins are broken: {', '.join(broken)})" if broken else ""
        names = ", ".join(known) or "none"
        raise RebairError(f"There is no {kind} '{name}'; the installed ones are: {names}{failed}.")
    return call_with(known[name].load, options, f"the {kind} '{name}'")


def call_with(load: Callable[..., T], options: Mapping[str, Any], owner: str) -> T:
    try:
        inspect.signature(load).bind(**options)
    except TypeError as error:
        raise RebairError(f"Wrong options for {owner}: {error}.") from error
    return load(**options)


def best_claim(hook: ClaimHook, plugin: str | None, **subject: Any) -> Claim | None:
    """The claim of the highest priority, or that of `plugin`."""
    if plugin and not manager().has_plugin(plugin):
        raise RebairError(f"There is no plugin '{plugin}': `rebair plugins` lists them.")
    claims: dict[str, Claim] = {}
    for implementation in getattr(manager().hook, hook).get_hookimpls():
        name = implementation.plugin_name
        if plugin in (None, name):
            with _isolated(name):
                if claim := implementation.function(*(subject[a] for a in implementation.argnames)):
                    claims[name] = claim
    if not claims:
        if plugin:
            raise RebairError(f"The plugin '{plugin}' does not know this model.")
        return None
    top = max(claim.priority for claim in claims.values())
    winners = sorted(name for name, claim in claims.items() if claim.priority == top)
    if len(winners) > 1:
        raise RebairError(
            f"The plugins {' and '.join(winners)} claim this model: choose with plugin=."
        )
    return claims[winners[0]]


@contextmanager
def _isolated(plugin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        broken[plugin] = f"{type(error).__name__}: {first_line(error)}"
        message = f"The plugin '{plugin}' is broken and was skipped ({broken[plugin]})."
        warnings.warn(message, RebairWarning, stacklevel=1)
