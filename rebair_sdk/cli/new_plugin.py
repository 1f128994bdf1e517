"""`rebair new-plugin`."""

import os
import re
import shlex
from contextlib import ExitStack
from enum import StrEnum
from importlib.metadata import entry_points
from pathlib import Path
from string import Template
from typing import Annotated

from typer import Argument, Option

from rebair_sdk.cli.terminal import say
from rebair_sdk.errors import RebairError
from rebair_sdk.utils.files import as_path, making_folder, write_bytes, writing

_TEMPLATES = Path(__file__).parents[1] / "templates"


class Kind(StrEnum):
    backbone = "backbone"
    matcher = "matcher"


def new_plugin(
    name: Annotated[str, Argument(help="Such as my-net. The package will be rebair-my-net.")],
    kind: Annotated[Kind, Option(help="What the plugin adds.")] = Kind.backbone,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A new folder; rebair-NAME by default.")
    ] = None,
) -> None:
    """Write an installable plugin package, with tests that it already passes."""
    name = name.lower().replace("_", "-").removeprefix("rebair-")
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 60:
        raise RebairError(
            f"'{name}' is no plugin name: use up to 60 of a-z, then digits and hyphens."
        )
    if name in ("sdk", "none") or name in entry_points(group="rebair").names:
        raise RebairError(f"The name '{name}' is taken by an installed package: choose another.")
    folder = as_path(output or f"rebair-{name}")
    if (real := Path(os.path.realpath(folder))).exists() and (
        not real.is_dir() or any(real.iterdir())
    ):
        raise RebairError(f"{folder} exists already: choose a new or empty folder with -o.")

    module = "rebair_" + name.replace("-", "_")
    fields = {"name": name, "module": module, "kind": kind, "Name": name.title().replace("-", "")}
    # Half a package would keep the command from being run again.
    with ExitStack() as undo:
        for template in (*(_TEMPLATES / "common").iterdir(), *(_TEMPLATES / kind).iterdir()):
            file = template.name.removesuffix(".template")
            place = "tests" if file.startswith("test_") else module if file.endswith(".py") else ""
            text, path = (
                Template(template.read_text("utf-8")).substitute(fields),
                folder / place / file,
            )
            with writing(path):
                undo.enter_context(making_folder(path.parent))
            write_bytes(path, text.encode(), replace=False)
            undo.callback(path.unlink)
        undo.pop_all()
    say(f"Wrote the {kind} plugin {folder}. To try it:")
    say(f'  cd {shlex.quote(str(folder))} && pip install -e ".[test]" && pytest')
