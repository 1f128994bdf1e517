"""Restoring one file after another, so that none can end the run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from rebair_sdk.cli.outputs import Job
from rebair_sdk.cli.restore_video import restore_video_job
from rebair_sdk.cli.stamps import Stamps
from rebair_sdk.cli.terminal import complain, say
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.io import Picture, check_writable, read_picture
from rebair_sdk.io.folders import is_video
from rebair_sdk.io.saved import check_whole
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.ops.tiling import ON_TILE
from rebair_sdk.references.reading import PreparedReference, as_references
from rebair_sdk.references.storage import ReferenceStore
from rebair_sdk.utils.files import check_can_write, status_of


def read_references(
    files: Sequence[Path], named: Sequence[Path]
) -> tuple[list[PreparedReference], bool]:
    """With whether all could be read. A bad file is skipped, unless it was asked for by name."""
    store, found, complete = ReferenceStore(), [], True
    for file in files:
        try:
            found += as_references(file, store)
        except RebairError as error:
            if file in named:
                raise
            complain(f"Error: {error}")
            complete = False
    if files and not found:
        raise RebairError("None of the references could be read.")
    return found, complete


@dataclass
class Run:
    restorer: Restorer
    references: Sequence[PreparedReference]
    scale: float | None
    strength: float
    mask: Picture | None
    stamps: Stamps
    overwrite: bool
    keep_private: bool
    replays: bool
    """Whether finished photos are restored again, because an adaptation has to learn from them."""
    bar: Progress
    left_out_private: bool = False

    def check_earlier_results(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._finished(job)

    def _finished(self, job: Job) -> list[Path]:
        """Those of its outputs that need not be made again. Any other file there is refused."""
        source, *outputs = job
        found = [path for path in outputs if path and not self.overwrite and status_of(path)]
        for path in found:
            if not self.stamps.fits(path, source):
                raise RebairError(
                    f"{path} exists already, and was not made from this input with these "
                    "references, settings and code: choose another output, or pass --overwrite."
                )
        return found

    def restore_all(self, jobs: Sequence[Job]) -> list[bool]:
        """Whether each succeeded."""
        photos, outcomes = self.bar.add_task("photos", total=len(jobs)), []
        for job in jobs:
            try:
                self._restore(job)
                outcomes.append(True)
            except Exception as error:  # A model or a plugin may fail in any way on one odd photo.
                cause = str(error) if isinstance(error, RebairError) else _unexpected(error)
                is_named = str(job.source) in cause or str(job.destination) in cause
                complain(f"Error: {cause}" if is_named else f"Error: {job.source}: {cause}")
                outcomes.append(False)
            self.bar.advance(photos)
        return outcomes

    def _restore(self, job: Job) -> None:
        source, destination, comparison = job
        # Checked again, since another run may have written here in the meantime.
        finished = self._finished(job)
        if is_video(source):
            return restore_video_job(self, job)
        for path in finished:
            check_whole(path)
        missing = [path for path in (destination, comparison) if path and path not in finished]
        if not missing and not self.replays:
            return say(f"{source} -> {destination} (done already)")
        scale = self.restorer.backbone.scale if self.scale is None else self.scale
        stamp, picture = self.stamps.of(source), read_picture(source, scale=scale)
        size = self.restorer.output_size(picture.colour, self.scale)
        check_writable(picture, size, destination)
        for path in missing:
            check_can_write(path)
        height, width = size_of(picture.colour)
        sizes = f"({width}x{height}) -> {destination} ({size[1]}x{size[0]})"
        say(f"{source} {sizes}, with {self.restorer.backbone.name}")
        # A folder of references may well hold the photo itself.
        others = [r for r in self.references if Path(r.name).resolve() != source.resolve()]
        with self._showing_tiles():
            result = self.restorer.restore(picture, others, self.scale, self.strength, self.mask)
            if destination in missing:
                keep = self.keep_private
                result.save(destination, stamp=stamp, keep_private=keep, overwrite=self.overwrite)
                self.left_out_private |= not keep and picture.metadata.has_private
            if comparison and comparison in missing:
                result.save_comparison(comparison, stamp=stamp, overwrite=self.overwrite)
        lines = result.summary if self.restorer.addon else [*filter(None, [result.adaptation])]
        if self.restorer.addon and not others:
            lines.append("No references were given (--ref), so this is the backbone's result.")
        lines += [f"Comparison: {comparison}"] if comparison else []
        return say(*(f"  {line}" for line in lines)) if lines else None

    @contextmanager
    def _showing_tiles(self) -> Iterator[None]:
        """The bar is up only during the work, so that it never mixes with what is printed."""
        task = self.bar.add_task("", visible=False)

        def show(work: str, done: int, total: int) -> None:
            self.bar.update(task, description=work, completed=done, total=total, visible=total > 1)

        token = ON_TILE.set(show)
        try:
            with self.bar:
                yield
        finally:
            ON_TILE.reset(token)
            self.bar.remove_task(task)


def _unexpected(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}."
