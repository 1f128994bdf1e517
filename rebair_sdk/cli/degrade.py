"""`rebair degrade`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError

if TYPE_CHECKING:
    from rebair_sdk.data import Degradation
    from rebair_sdk.io import Picture

_USUAL_SCALE = 4


def degrade(
    inputs: Annotated[list[Path], Argument(help="Sharp photos, or folders of them.")],
    output: options.Output,
    degradation: Annotated[str, Option(help=options.DEGRADATION_HELP)] = "bicubic",
    scale: Annotated[
        float | None, Option(help="The reduction: 4 if the degradation has one, or else 1.")
    ] = None,
    seed: options.Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    recursive: options.Recursive = False,
    keep_private: options.KeepPrivate = False,
) -> None:
    """Damage photos as `train` and `eval` do. A suite is written in DIV2K-C's layout."""
    from rebair_sdk.cli.outputs import check_outputs, find_sources, plan_outputs
    from rebair_sdk.data import Degradation
    from rebair_sdk.io import read_picture, write_picture
    from rebair_sdk.utils.validation import checked_scale

    damage = Degradation(degradation)
    usual = _USUAL_SCALE if damage.names_reduction else 1
    scale = checked_scale(usual if scale is None else scale)
    damage.check_damages(scale, "Scale 1")
    places: dict[str, Degradation | None] = {output: damage}
    if len(damage.domains) > 1:
        places = {f"{Path(output, 'gt')}/": None} | {
            f"{Path(output, 'corruptions', domain.corruption)}/X{scale:g}/": domain
            for domain in damage.domains
        }
    sources = find_sources(inputs, recursive, output)
    plans = [plan_outputs(inputs, sources, place, compare=False) for place in places]
    check_outputs([job for plan in plans for job in plan], [], overwrite)
    failed = had_private = False
    for jobs in zip(*plans, strict=True):
        source = jobs[0].source
        try:
            sharp = read_picture(source)
            for job, domain in zip(jobs, places.values(), strict=True):
                picture = _damaged(sharp, source, domain, scale, seed) if domain else sharp
                write_picture(
                    picture, job.destination, keep_private=keep_private, overwrite=overwrite
                )
        except RebairError as error:
            complain(f"Error: {error}")
            failed = True
            continue
        had_private |= sharp.metadata.has_private
        height, width = picture.colour.shape[2:]
        say(f"{source} -> {jobs[0].destination if len(jobs) == 1 else output} ({width}x{height})")
    if had_private and not keep_private:
        say(options.LEFT_OUT_PRIVATE)
    if failed:
        raise Exit(1)


def _damaged(sharp: Picture, path: Path, damage: Degradation, scale: float, seed: int) -> Picture:
    import numpy as np

    from rebair_sdk.data.scenes import as_target
    from rebair_sdk.io.writing import as_displayed
    from rebair_sdk.ops.resizing import resize
    from rebair_sdk.ops.sizes import size_of

    if min(size_of(sharp.colour)) < scale:
        raise RebairError(f"{path} is too small to be reduced {scale:g} times.")
    sharp = as_displayed(sharp)
    target = as_target(sharp.colour, scale, sharp.colour.shape[1])
    colour, alpha = damage(target, scale, damage.random_for(path.name, seed)), sharp.alpha
    if alpha is not None:
        alpha = resize(as_target(alpha, scale, 1), size_of(colour)).clamp(0, 1)
    return replace(sharp, colour=colour, alpha=alpha, storage=np.uint8)
