"""`rebair eval`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import rebair_sdk
from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import progress_bar, say, show_table

if TYPE_CHECKING:
    from rebair_sdk import Report

_DIGITS = {"psnr": 2, "ssim": 4, "lpips": 4}


def evaluate(
    data: Annotated[Path, Argument(help="A folder for each scene, or a published data set.")],
    backbone: options.Backbone = None,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    quality: options.Quality = "best",
    degradation: Annotated[str, Option(help=options.DEGRADATION_HELP)] = "bicubic",
    scale: Annotated[float | None, Option(help="The reduction, if not the backbone's.")] = None,
    layout: Annotated[str, Option(help=options.LAYOUT_HELP)] = "auto",
    references: Annotated[
        str, Option(help="all, none, first:N, last:N, or best: the one that scores highest.")
    ] = "all",
    lpips: Annotated[bool, Option("--lpips", help="Also measure LPIPS.")] = False,
    seed: options.Seed = 0,
    adapt: options.Adapt = None,
    adapt_settings: options.AdaptSettings = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
) -> None:
    """Score the bare backbone and the wrapped one on each scene (PSNR and SSIM on luma)."""
    with rebair_sdk.join_processes(device) as processes:
        restorer = options.wrapped(
            backbone,
            addon,
            matchers,
            settings,
            plugin=plugin,
            adapt=options.adaptation(adapt, adapt_settings),
            quality=quality,
            precision=precision,
            device=device,
        )
        with progress_bar(processes.is_main) as bar:
            task = bar.add_task("Scoring", total=None)
            report = rebair_sdk.evaluate(
                restorer,
                data,
                degradation,
                lambda done, total: bar.update(task, completed=done, total=total),
                scale=scale,
                layout=layout,
                references=references,
                lpips=lpips,
                seed=seed,
                processes=processes,
            )
    if processes.is_main and as_json:
        shown = addon if addon in ("auto", "none") else restorer.addon_name  # Without a token.
        typed = {"addon": shown, "set": settings, "adapt": adapt, "adapt_set": adapt_settings}
        print(json.dumps(report.to_dict() | typed, indent=2))
    elif processes.is_main:
        _show(report, restorer.backbone.name)


def _show(report: Report, backbone: str) -> None:
    metrics = [name for name in _DIGITS if getattr(report.mean.wrapped, name) is not None]
    headers = [f"{side}\n{name.upper()}" for name in metrics for side in ("Bare", "Wrapped")]
    headers.insert(2, "Gain\ndB")
    rows = []
    for row in (*(report.domains or report.scenes), report.mean):
        sides = row.backbone, row.wrapped
        cells = [f"{getattr(side, name):.{_DIGITS[name]}f}" for name in metrics for side in sides]
        cells.insert(2, f"{row.gain:+.2f}")
        rows.append([row.name, str(row.references), *cells])
    show_table(["Damage" if report.domains else "Scene", "Refs", *headers], rows, numbers_from=1)
    if report.setup["references"].strip().lower() == "best" and not report.domains:
        chosen = (row for row in report.scenes if row.reference_names)
        say("", *(f"The best reference of {row.name}: {row.reference_names[0]}" for row in chosen))
    counts, memory = report.parameters, report.peak_memory_gb
    say(
        "",
        f"{report.mean.seconds:.2f} s an image with {backbone} on {report.setup['device']}"
        + (f", {memory:.2f} GB at most." if memory else "."),
        f"Parameters: {counts.train / 1e6:.2f} M in the add-on, {counts.enhance / 1e6:.2f} M with "
        f"the backbone, {counts.total / 1e6:.2f} M with the matchers.",
    )
