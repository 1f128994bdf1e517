"""The plugins that a saved add-on was made with, and what to say when one is missing."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Annotated

from pydantic import Field

from rebair_sdk import registry
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Split
from rebair_sdk.errors import RebairError
from rebair_sdk.utils.config import Config


class PluginRecord(Config):
    """The patterns keep an address or an option out of the `pip` command that we suggest."""

    name: str
    distribution: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")] | None
    """None if the plugin was not installed, but registered by a program."""
    version: Annotated[str, Field(pattern=r"^[0-9][0-9a-z.]{0,39}$")] | None
    matcher: str | None
    """The one that it offers, or None for the plugin that knows the backbone."""

    @property
    def origin(self) -> str:
        return " ".join(filter(None, (self.distribution, self.version))) or "in no package"

    @property
    def advice(self) -> str:
        if self.name in registry.broken:
            return f"the plugin '{self.name}', which is broken ({registry.broken[self.name]})"
        if not self.distribution:
            return f"the plugin '{self.name}', which is in no package: ask the add-on's author"
        wanted = self.distribution + (f">={self.version}" if self.version else "")
        return f"the plugin '{self.name}': if you trust it, run `pip install \"{wanted}\"`"


def matcher_plugins(names: Iterable[str | None]) -> tuple[PluginRecord, ...]:
    return tuple(
        _record(plugin, name)
        for name in dict.fromkeys(names)
        for plugin, offers in registry.offers_by_plugin("rebair_matchers").items()
        if any(name in (offer.name, f"{plugin}:{offer.name}") for offer in offers)
    )


def backbone_plugins(backbone: Backbone) -> tuple[PluginRecord, ...]:
    """Those that offer its name, or whose code builds, calls or splits it."""
    spec = backbone.spec
    parts = (spec.module, spec.call, *(spec.split if isinstance(spec.split, Split) else ()))
    packages = {_package(getattr(getattr(p, "func", p), "__module__", None) or "") for p in parts}
    names = {
        point.name for point in entry_points(group="rebair") if _package(point.module) in packages
    }
    for plugin, offers in registry.offers_by_plugin("rebair_backbones").items():
        if any(offer.name == backbone.name for offer in offers):
            names.add(plugin)
    return tuple(_record(name, None) for name in sorted(names))


def check_matcher_installed(addon: str, matcher: str, plugins: Sequence[PluginRecord]) -> None:
    for plugin in plugins:
        if plugin.matcher == matcher and not registry.find_offer("rebair_matchers", matcher):
            raise RebairError(f"The add-on {addon} needs the matcher {matcher} of {plugin.advice}.")


@contextmanager
def naming_missing_plugin(addon: str, plugins: Sequence[PluginRecord]) -> Iterator[None]:
    """Around the loading of a backbone. Its plugin is not needed if that works without it."""
    try:
        yield
    except RebairError as error:
        for plugin in plugins:
            if plugin.matcher is None and not registry.manager().has_plugin(plugin.name):
                raise RebairError(
                    f"{str(error).rstrip('.')}; the add-on {addon} was made with {plugin.advice}."
                ) from error
        raise


def _record(plugin: str, matcher: str | None) -> PluginRecord:
    dist = next((point.dist for point in entry_points(group="rebair", name=plugin)), None)
    # To pip, a dot in a name is a dash, unless the name ends like a file's, as in x.zip.
    name = dist and dist.name.replace(".", "-")
    # An epoch is rare, and what follows a plus may name the author's machine.
    version = dist.version.partition("+")[0] if dist and "!" not in dist.version else None
    return PluginRecord(name=plugin, distribution=name, version=version, matcher=matcher)


def _package(module: str) -> str:
    return module.partition(".")[0]
