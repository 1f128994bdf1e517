"""`rebair restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import rebair_sdk
from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import complain, progress_bar, say
from rebair_sdk.errors import RebairError


def restore(
    inputs: Annotated[list[Path], Argument(help="Photos, folders of them, or videos.")],
    output: options.Output,
    refs: Annotated[
        list[Path] | None,
        Option("--ref", help="A sharp photo of the same scene, or a folder; may be repeated."),
    ] = None,
    backbone: options.Backbone = None,
    addon: options.Addon = "auto",
    matchers: options.Matchers = None,
    quality: options.Quality = "best",
    scale: Annotated[float | None, Option(help="The enlargement, if not the backbone's.")] = None,
    strength: Annotated[float, Option(min=0, max=2, help="Multiplies what references add.")] = 1,
    mask: Annotated[
        Path | None, Option(help="A picture that is white where references must stay out.")
    ] = None,
    adapt: options.Adapt = None,
    adapt_settings: options.AdaptSettings = None,
    save_state: Annotated[
        Path | None, Option(help="A file for what the adaptation has learned by the end.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Also write NAME.compare.png, which shows what changed.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    recursive: options.Recursive = False,
    keep_private: options.KeepPrivate = False,
    tile: Annotated[
        int | None, Option(help="The backbone's tile side, or 0 for none. By default, as needed.")
    ] = None,
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
) -> None:
    """Restore photos or videos, borrowing detail from references."""
    from rebair_sdk.cli.outputs import check_outputs, check_state_file, find_sources, plan_outputs
    from rebair_sdk.cli.restore_run import Run, read_references
    from rebair_sdk.cli.restore_video import check_videos
    from rebair_sdk.cli.stamps import Stamps
    from rebair_sdk.io import expand_folder, read_picture
    from rebair_sdk.utils.files import as_path

    named = [as_path(path) for path in refs or ()]
    reference_files = [f for path in named for f in expand_folder(path, recursive, as_path(output))]
    with rebair_sdk.join_processes(device) as processes:
        jobs = plan_outputs(inputs, find_sources(inputs, recursive, output), output, compare)
        check_videos(jobs, save_state)
        masks = [as_path(mask)] if mask else []
        check_outputs(jobs, reference_files + masks, overwrite=True)
        marks = read_picture(mask, with_exif=False) if mask else None
        if save_state:
            if not adapt or processes.count > 1:
                raise RebairError("--save-state needs --adapt, and a single process.")
            weights = [
                as_path(backbone or ""),
                as_path(addon),
                *as_path(addon).glob("*.safetensors"),
            ]
            check_state_file(as_path(save_state), weights, overwrite)
        restorer = options.wrapped(
            backbone,
            addon,
            matchers,
            settings,
            plugin=plugin,
            adapt=(adaptation := options.adaptation(adapt, adapt_settings)),
            quality=quality,
            precision=precision,
            device=device,
            tile="auto" if tile is None else tile or None,
        )
        if adaptation:
            adaptation.check_can_divide(processes.count)
        references, complete = read_references(reference_files, named)
        values = [text.partition("=")[2].strip() for text in adapt_settings or ()]
        files = [as_path(name) for name in (*(r.name for r in references), *values)]
        choices = (
            quality,
            scale,
            strength,
            tile,
            plugin,
            adapt,
            sorted(adapt_settings or ()),
            keep_private,
            bool(mask),
        )
        stamps = Stamps(restorer, choices, files + masks, [job.source for job in jobs])
        replays = bool(save_state or (adaptation and adaptation.carries_over))
        bar = progress_bar(shown=processes.count == 1)
        run = Run(
            restorer,
            references,
            scale,
            strength,
            marks,
            stamps,
            overwrite,
            keep_private,
            replays,
            bar,
        )
        run.check_earlier_results(jobs)
        # Nobody writes until all have checked that the outputs are free.
        processes.wait()
        # torchrun ends all processes when one fails, so none reports a failure before the end.
        shares = processes.gather(run.restore_all(processes.share(jobs)))
        if any(processes.gather(run.left_out_private)) and processes.is_main:
            say(options.LEFT_OUT_PRIVATE)
    succeeded = [outcome for share in shares for outcome in share]
    if save_state and adaptation and any(succeeded):
        adaptation.save(save_state)
    if len(jobs) > 1 and not all(succeeded) and processes.is_main:
        complain(f"{succeeded.count(False)} of {len(jobs)} photos were not restored.")
    if not (all(succeeded) and complete):
        raise Exit(1)
