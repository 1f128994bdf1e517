"""The `rebair` command. Commands import torch only when they run, so that help is instant."""

import sys
import warnings

import typer

from rebair_sdk.cli import degrade, demo, evaluate, new_plugin, plugins, restore, train
from rebair_sdk.cli.allocator import keep_freed_memory
from rebair_sdk.cli.terminal import complain
from rebair_sdk.errors import RebairError

app = typer.Typer(
    help="Restore photos with real detail from sharp reference photos of the same scene.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
app.command("restore")(restore.restore)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("degrade")(degrade.degrade)
app.command("plugins")(plugins.plugins)
app.command("new-plugin")(new_plugin.new_plugin)


def main(arguments: list[str] | None = None) -> None:
    keep_freed_memory()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
        try:
            app(arguments, prog_name="rebair")
        except RebairError as error:
            complain(f"Error: {error}")
            sys.exit(1)
