"""`rebair plugins`."""

import warnings

from rebair_sdk import registry
from rebair_sdk.cli.terminal import say, show_table
from rebair_sdk.errors import RebairWarning

_KINDS: dict[registry.OfferHook, str] = {
    "rebair_backbones": "Backbone",
    "rebair_matchers": "Matcher",
    "rebair_adaptations": "Adaptation",
}


def plugins() -> None:
    """List the installed plugins and what they offer, and name any that are broken."""
    with warnings.catch_warnings(action="ignore", category=RebairWarning):
        offers = {kind: registry.offers_by_plugin(hook) for hook, kind in _KINDS.items()}
    installed = sorted(registry.manager().list_name_plugin())
    show_table(
        ("Plugin", "What it is"),
        [(n, (p.__doc__ or "").strip().partition("\n")[0]) for n, p in installed],
    )
    for kind, by_plugin in offers.items():
        rows = [
            (o.name, plugin, o.summary, o.licence)
            for plugin in sorted(by_plugin)
            for o in by_plugin[plugin]
        ]
        if rows:
            say("")
            show_table((kind, "Plugin", "What it does", "Licence"), rows)
    for name, cause in registry.broken.items():
        say("")
        say(f"The plugin '{name}' is broken: {cause}.")
