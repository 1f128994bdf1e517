"""`rebair app`."""

import webbrowser
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import say
from rebair_sdk.errors import missing_extra


def page(
    backbone: options.Backbone = None,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    quality: options.Quality = "best",
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    keep_private: options.KeepPrivate = False,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default the first free one from 7860.")
    ] = None,
    browser: Annotated[bool, Option("--open", help="Open the page in your browser.")] = False,
) -> None:
    """Restore photos on a page in your browser. Only this computer can reach it."""
    if not find_spec("gradio"):
        raise missing_extra("`rebair app`", "app", '"rebair-sdk[app]"')
    from rebair_sdk.app.server import listen, serve

    def announce(address: str) -> None:
        say(f"Open {address} in your browser. Ctrl-C stops the app.")
        if browser:
            webbrowser.open(address)

    with listen(port) as listener:
        restorer = options.wrapped(
            backbone,
            addon,
            matchers,
            settings,
            plugin=plugin,
            quality=quality,
            precision=precision,
            device=device,
        )
        say(f"Backbone: {restorer.backbone.name}")
        serve(restorer, listener, keep_private, announce)
