"""`rebair export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError


def export(
    output: Annotated[Path, Option("--output", "-o", help="NAME.onnx.")],
    size: Annotated[
        str | None,
        Option(metavar="WxH", help="Fix the result's size. By default, any multiples of 128."),
    ] = None,
    addon: options.Addon = "auto",
    backbone: Annotated[
        str | None, Option(help="The one that the add-on was made for. It is not exported.")
    ] = None,
    matchers: options.Matchers = None,
    quality: options.Quality = "best",
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier file.")] = False,
) -> None:
    """Write the matchers and the add-on as an ONNX file."""
    sides = re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", size or "")
    if size is not None and not sides:
        raise RebairError(f"The size is a width and a height, such as 512x384, not '{size}'.")
    restorer = options.wrapped(
        backbone, addon, matchers, settings, plugin=plugin, quality=quality, device="cpu"
    )
    complain("Exporting, which can take minutes.")
    restorer.export_onnx(output, (int(sides[2]), int(sides[1])) if sides else None, overwrite)
    say(f"Saved {output}.")
