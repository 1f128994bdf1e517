"""`rebair restore`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import rebair_sdk
from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError

if TYPE_CHECKING:
    from rebair_sdk import PreparedReference, Restorer, Result
    from rebair_sdk.cli.outputs import Job


def restore(
    inputs: Annotated[list[Path], Argument(help="Photos, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="A file for one photo, or a folder.")],
    refs: Annotated[
        list[Path] | None,
        Option("--ref", help="A sharp photo of the same scene, or a folder; may be repeated."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help=f"{options.BACKBONE_HELP} By default tiny-real-x4, or tiny-denoise at scale 1."
        ),
    ] = None,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    scale: Annotated[float | None, Option(help="The enlargement, if not the backbone's.")] = None,
    strength: Annotated[float, Option(min=0, max=2, help="Multiplies what references add.")] = 1,
    adapt: options.Adapt = None,
    adapt_settings: options.AdaptSettings = None,
    save_state: Annotated[
        Path | None, Option(help="A file for what the adaptation has learned by the end.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Also write NAME.compare.png, which shows what changed.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
) -> None:
    """Restore photos, borrowing detail from references."""
    from rebair_sdk.cli.outputs import check_state_file, plan_outputs
    from rebair_sdk.images import expand_folder

    reference_files = [file for path in refs or () for file in expand_folder(path)]
    with rebair_sdk.join_processes(device) as processes:
        jobs = plan_outputs(inputs, reference_files, output.expanduser(), compare, overwrite)
        if save_state:
            if not adapt or processes.count > 1:
                raise RebairError("--save-state needs --adapt, and a single process.")
            check_state_file(save_state.expanduser(), overwrite)
        # Nobody writes until all have checked that the outputs are free.
        processes.wait()
        restorer = options.wrapped(
            backbone or _default_backbone(addon, adapt, scale),
            addon,
            matchers,
            settings,
            plugin=plugin,
            adapt=options.adaptation(adapt, adapt_settings),
            precision=precision,
            device=device,
        )
        if restorer.adaptation:
            restorer.adaptation.check_can_divide(processes.count)
        references = restorer.prepare(reference_files)
        # torchrun ends all processes when one fails, so none reports a failure before the end.
        succeeded = processes.map(
            partial(_restore_one, restorer, references, scale, strength), jobs
        )
    if save_state and restorer.adaptation and any(succeeded):
        restorer.adaptation.save(save_state)
    if not all(succeeded):
        raise Exit(1)


def _default_backbone(addon: str, adapt: str | None, scale: float | None) -> str:
    if addon not in ("auto", "none"):
        return options.DEFAULT_BACKBONE  # That of `rebair train`.
    if scale is not None and scale <= 1:
        return "tiny-denoise"
    # People's photos are rarely clean, which an adaptation sees to by itself.
    return options.DEFAULT_BACKBONE if adapt else "tiny-real-x4"


def _restore_one(
    restorer: Restorer,
    references: Sequence[PreparedReference],
    scale: float | None,
    strength: float,
    job: Job,
) -> bool:
    source, destination, comparison = job
    # A folder of references may well hold the photo itself.
    others = [r for r in references if Path(r.name).resolve() != source.resolve()]
    try:
        result = restorer.restore(source, others, scale, strength)
        result.save(destination)
        if comparison:
            result.save_comparison(comparison)
    except RebairError as error:
        complain(f"Error: {error}")
        return False
    height, width = result.image.shape[2:]
    lines = [f"{source} -> {destination} ({width}x{height})"]
    if result.adaptation:
        lines.append(f"  {result.adaptation}")
    if restorer.addon:
        lines += _describe_use(result)
    say(*lines, *([f"  Comparison: {comparison}"] if comparison else []))
    return True


def _describe_use(result: Result) -> Iterator[str]:
    for use in result.references:
        yield f"  {use.name}: " + (
            f"used for {use.share:.0%} of the picture" if use.matched else "no match"
        )
    if not result.references:
        yield "  No references were given (--ref), so this is the backbone's result."
    elif not result.matched:
        yield "  No reference matched, so the result is no better than the backbone's alone."
