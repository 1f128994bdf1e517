"""`rebair share`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rebair_sdk.cli.terminal import say
from rebair_sdk.errors import RebairError


def share(
    addon: Annotated[str, Argument(help="A training folder, or any saved add-on.")],
    output: Annotated[
        Path, Option("--output", "-o", help="NAME.safetensors for one file, or else a folder.")
    ],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier copy.")] = False,
) -> None:
    """Copy an add-on for others, without its resume state or local paths."""
    from rebair_sdk.inference.addon_files import WEIGHTS
    from rebair_sdk.inference.addon_sources import read_saved
    from rebair_sdk.training.checkpoint import NAME
    from rebair_sdk.utils.files import as_path, check_not_originals

    output = as_path(output)
    check_not_originals([output], [as_path(addon)])
    if (output / NAME).exists():
        raise RebairError(f"{output} holds a training run: choose another output.")
    if not overwrite and (output.is_file() or (output / WEIGHTS).exists()):
        raise RebairError(f"{output} exists already: choose another output, or pass --overwrite.")
    saved = read_saved(addon, with_card=True).for_sharing()
    saved.write(output, overwrite)
    say(f"Saved {output}, with this card:", "", *saved.card.splitlines())
