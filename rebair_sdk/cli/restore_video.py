"""What `rebair restore` does with a video. PyAV is imported only once there is one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError
from rebair_sdk.io.folders import is_video
from rebair_sdk.utils.files import status_of

if TYPE_CHECKING:
    from rebair_sdk.cli.outputs import Job
    from rebair_sdk.cli.restore_run import Run
    from rebair_sdk.video import VideoResult


def check_videos(jobs: Sequence[Job], save_state: Path | None) -> None:
    """Before any model is loaded."""
    for source, destination, comparison in jobs:
        if not is_video(source):
            continue
        from rebair_sdk.video.containers import muxer_for

        muxer_for(destination)
        if comparison or save_state:
            option = "--compare" if comparison else "--save-state"
            raise RebairError(f"{option} is for photos, and {source} is a video: leave it out.")


def restore_video_job(run: Run, job: Job) -> None:
    from rebair_sdk.video import restore_video
    from rebair_sdk.video.parts import preview_of

    source, destination, _ = job
    if not run.overwrite and status_of(destination):
        return say(f"{source} -> {destination} (done already)")
    say(f"{source} -> {destination}")
    task = run.bar.add_task("frames", total=None)
    try:
        with run.bar:
            result = restore_video(
                run.restorer,
                source,
                destination,
                run.references,
                run.scale,
                run.strength,
                run.mask,
                keep_private=run.keep_private,
                overwrite=run.overwrite,
                stamp=run.stamps.of(source),
                progress=lambda done, total: run.bar.update(task, completed=done, total=total),
            )
    except KeyboardInterrupt:
        if (preview := preview_of(destination)).exists():
            complain(f"Stopped. {preview} shows what is done, and the same command goes on.")
        raise
    finally:
        run.bar.remove_task(task)
    run.left_out_private |= result.left_out_private
    return say(*(f"  {line}" for line in _describe(run, result)))


def _describe(run: Run, result: VideoResult) -> Iterator[str]:
    yield f"{result.frames} frames of {result.size[1]}x{result.size[0]}"
    if result.resumed_at:
        yield f"The first {result.resumed_at} were done by an earlier run."
    if not run.restorer.addon or result.resumed_at == result.frames:
        return
    if not run.references:
        yield "No references were given (--ref), so this is the backbone's result."
    elif result.use < 0.005:
        yield "No reference matched."
    else:
        yield f"References reached {result.use:.0%} of the picture, on average."
