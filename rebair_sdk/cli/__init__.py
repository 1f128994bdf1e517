"""The `rebair` command. Commands import torch only when they run, so that help is instant."""

import io
import sys
import traceback
import warnings
from functools import cache
from importlib.metadata import version
from typing import Annotated

import typer

from rebair_sdk.cli import (
    degrade,
    demo,
    evaluate,
    export,
    new_plugin,
    plugins,
    restore,
    share,
    train,
)
from rebair_sdk.cli.allocator import keep_freed_memory
from rebair_sdk.cli.page import page
from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError, first_line

app = typer.Typer(
    help="Restore photos with real detail from sharp reference photos of the same scene.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
app.command("restore")(restore.restore)
app.command("app")(page)
app.command("train")(train.train)
app.command("share")(share.share)
app.command("export")(export.export)
app.command("eval")(evaluate.evaluate)
app.command("degrade")(degrade.degrade)
app.command("plugins")(plugins.plugins)
app.command("new-plugin")(new_plugin.new_plugin)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"rebair-sdk {version('rebair-sdk')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    context.ensure_object(dict)["debug"] = debug


def main(arguments: list[str] | None = None) -> None:
    keep_freed_memory()
    # Redirected output has a narrow encoding on Windows, and a name must not stop the work.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    complain_once = cache(complain)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain_once(f"Warning: {message}")
        options = {"debug": False}
        try:
            app(arguments, prog_name="rebair", obj=options)
        except (RebairError, OSError) as error:
            if options["debug"]:
                traceback.print_exc()
            if isinstance(error, OSError):
                complain(f"Error: {error.filename or 'The system reports'}: {first_line(error)}.")
            else:
                complain(f"Error: {error}")
            sys.exit(1)
