"""Loading plugins on first use, each on its own, and asking them questions."""

import inspect
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from typing import Any, Literal

import pluggy

from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.registry.hooks import Claim, Hooks, Offer, T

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
    """By name, or as `plugin:name` where several plugins offer that name."""
    found = _by_full_name(hook)
    uses = Counter(offer.name for offer in found.values())
    named = {full if uses[o.name] > 1 else o.name: o for full, o in found.items()}
    return dict(sorted(named.items()))


def find_offer(hook: OfferHook, name: str) -> Offer[Any] | None:
    """`name` may be `plugin:name`, and has to be if several plugins offer it."""
    found = {full: o for full, o in _by_full_name(hook).items() if name in (full, o.name)}
    if len(found) > 1:
        raise RebairError(f"Several plugins offer '{name}': ask for {' or '.join(sorted(found))}.")
    return next(iter(found.values()), None)


def load_offer(hook: OfferHook, kind: str, name: str, **options: Any) -> Any:
    offer = find_offer(hook, name)
    if offer is None:
        failed = f" (these plugins are broken: {', '.join(broken)})" if broken else ""
        names = ", ".join(offers(hook)) or "none"
        raise RebairError(f"There is no {kind} '{name}'; the installed ones are: {names}{failed}.")
    return load_found(offer, f"the {kind} '{name}'", options)


def load_found(offer: Offer[T], owner: str, options: Mapping[str, Any]) -> T:
    try:
        return call_with(offer.load, options, owner)
    except RebairError:
        raise
    except Exception as error:  # A plugin can fail in any way.
        raise RebairError(f"The plugin that offers {owner} failed ({cause_of(error)}).") from error


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def _by_full_name(hook: OfferHook) -> dict[str, Offer[Any]]:
    groups = offers_by_plugin(hook).items()
    return {f"{plugin}:{offer.name}": offer for plugin, group in groups for offer in group}


def call_with(load: Callable[..., T], options: Mapping[str, Any], owner: str) -> T:
    try:
        with suppress(ValueError):  # Built-in functions have no signature.
            inspect.signature(load).bind(**options)
    except TypeError as error:
        raise RebairError(f"Wrong options for {owner}: {error}.") from error
    return load(**options)


def best_claim(hook: ClaimHook, plugin: str | None, **subject: Any) -> tuple[str, Claim] | None:
    """The claim of the highest priority, or that of `plugin`, after its plugin's name."""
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
        return None
    top = max(claim.priority for claim in claims.values())
    winners = sorted(name for name, claim in claims.items() if claim.priority == top)
    if len(winners) > 1:
        raise RebairError(
            f"The plugins {' and '.join(winners)} claim this model: choose with plugin=."
        )
    return winners[0], claims[winners[0]]


@contextmanager
def _isolated(plugin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        broken[plugin] = cause_of(error)
        message = f"The plugin '{plugin}' is broken and was skipped ({broken[plugin]})."
        warnings.warn(message, RebairWarning, stacklevel=1)
