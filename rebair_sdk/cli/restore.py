"""`rebair restore`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
    backbone: options.Backbone = options.DEFAULT_BACKBONE,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    scale: Annotated[float | None, Option(help="The enlargement, if not the backbone's.")] = None,
    adapt: options.Adapt = None,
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
    from rebair_sdk.cli.outputs import plan_outputs
    from rebair_sdk.images import expand_folder

    reference_files = [file for path in refs or () for file in expand_folder(path)]
    with rebair_sdk.join_processes(device) as processes:
        jobs = plan_outputs(inputs, reference_files, output.expanduser(), compare, overwrite)
        # Nobody writes until all have checked that the outputs are free.
        processes.wait()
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
        if restorer.adaptation:
            restorer.adaptation.check_can_divide(processes.count)
        references = restorer.prepare(reference_files)
        # torchrun ends all processes when one fails, so none reports a failure before the end.
        succeeded = processes.map(lambda job: _restore_one(restorer, job, references, scale), jobs)
    if not all(succeeded):
        raise Exit(1)


def _restore_one(
    restorer: Restorer, job: Job, references: Sequence[PreparedReference], scale: float | None
) -> bool:
    source, destination, comparison = job
    # A folder of references may well hold the photo itself.
    others = [r for r in references if Path(r.name).resolve() != source.resolve()]
    try:
        result = restorer.restore(source, others, scale)
        result.save(destination)
        if comparison:
            result.save_comparison(comparison)
    except RebairError as error:
        complain(f"Error: {error}")
        return False
    height, width = result.image.shape[2:]
    lines = [f"{source} -> {destination} ({width}x{height})"]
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
