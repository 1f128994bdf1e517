"""`rebair eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rebair_sdk
from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import progress_bar, show_table


def evaluate(
    data: Annotated[Path, Argument(help="A folder for each scene: `target.*` and its references.")],
    backbone: options.Backbone = options.DEFAULT_BACKBONE,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    degradation: Annotated[str, Option(help=options.DEGRADATION_HELP)] = "bicubic",
    adapt: options.Adapt = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
) -> None:
    """Score the bare backbone and the wrapped one on each scene (PSNR and SSIM on luma)."""
    restorer = options.wrapped(
        backbone,
        addon,
        matchers,
        settings,
        plugin=plugin,
        adapt=adapt,
        precision=precision,
        device=device,
    )
    with progress_bar() as bar:
        task = bar.add_task("Scoring", total=None)
        report = rebair_sdk.evaluate(
            restorer,
            data,
            degradation,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    if as_json:
        setting = {"backbone": restorer.backbone.name, "addon": addon, "degradation": degradation}
        print(json.dumps({**setting, **report.to_dict()}, indent=2))
        return
    headers = (
        "Scene",
        "Refs",
        "Bare\nPSNR",
        "Wrapped\nPSNR",
        "Gain\ndB",
        "Bare\nSSIM",
        "Wrapped\nSSIM",
    )
    rows = (
        (
            row.name,
            str(row.references),
            f"{row.backbone.psnr:.2f}",
            f"{row.wrapped.psnr:.2f}",
            f"{row.gain:+.2f}",
            f"{row.backbone.ssim:.4f}",
            f"{row.wrapped.ssim:.4f}",
        )
        for row in (*report.scenes, report.mean)
    )
    show_table(headers, rows, numbers_from=1)
