"""Naming the files that commands write, so that none replaces another by accident."""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rebair_sdk.errors import RebairError
from rebair_sdk.io import SUFFIXES, check_output_name, expand_folder, lossless_suffix
from rebair_sdk.io.folders import VIDEO_MUXERS, is_video
from rebair_sdk.utils.files import as_path, check_can_write, check_not_originals, status_of


class Job(NamedTuple):
    source: Path
    destination: Path
    comparison: Path | None


def find_sources(inputs: Sequence[Path], recursive: bool, output: str) -> dict[Path, Path]:
    """Each photo, with the subfolder of its input that it lies in."""
    sources: dict[Path, Path] = {}
    for path in map(as_path, inputs):
        for file in expand_folder(path, recursive, as_path(output)):
            sources.setdefault(file, Path() if file == path else file.parent.relative_to(path))
    return sources


def plan_outputs(
    inputs: Sequence[Path], sources: dict[Path, Path], output: str, compare: bool
) -> list[Job]:
    """`output` is as it was typed, since a closing slash says that it is a folder."""
    path = as_path(output)
    status = status_of(path)
    is_folder = output.endswith(("/", os.sep)) or bool(status and stat.S_ISDIR(status.st_mode))
    one_file = list(sources) == [as_path(inputs[0])]
    is_named_as_file = path.suffix.lower() in SUFFIXES or is_video(path)
    if not is_folder and (is_named_as_file or (one_file and path.suffix)):
        if not (has_videos := any(map(is_video, sources))):
            check_output_name(path)
        if len(sources) > 1:
            kind = "inputs" if has_videos else "photos"
            raise RebairError(f"{len(sources)} {kind} cannot share the file {path}: name a folder.")
        destinations = [path]
    else:
        stems = Counter((place, source.stem.casefold()) for source, place in sources.items())
        destinations = [
            path / place / _result_name(source, stems[place, source.stem.casefold()] > 1)
            for source, place in sources.items()
        ]
    return [
        Job(source, file, file.with_suffix(".compare.png") if compare else None)
        for source, file in zip(sources, destinations, strict=True)
    ]


def _result_name(source: Path, shares_stem: bool) -> str:
    """Phones and cameras keep a photo in two formats under one name."""
    # Matroska holds any kind of sound.
    suffix = ".mkv" if is_video(source) else lossless_suffix(source)
    if source.suffix.lower() in (suffix, *VIDEO_MUXERS):
        return source.name
    return (source.name if shares_stem else source.stem) + suffix


def check_outputs(jobs: Sequence[Job], references: Sequence[Path], overwrite: bool) -> None:
    outputs = [(path, source) for source, *paths in jobs for path in paths if path]
    check_not_originals((path for path, _ in outputs), [*(j.source for j in jobs), *references])
    taken: dict[str, Path] = {}
    for path, source in outputs:
        # Many file systems ignore case.
        if (rival := taken.setdefault(str(path).casefold(), source)) != source:
            raise RebairError(f"{rival} and {source} would both be saved as {path}: rename one.")
        _check_replaceable(path, overwrite)


def check_state_file(path: Path, weights: Sequence[Path], overwrite: bool) -> None:
    # The suffix also keeps it from replacing any photo.
    if path.suffix.lower() != ".safetensors":
        raise RebairError(f"Cannot write {path}: the name of a state must end in .safetensors.")
    check_not_originals([path], weights)
    _check_replaceable(path, overwrite)
    check_can_write(path)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if status_of(path) and not overwrite:
        raise RebairError(f"{path} exists already: choose another output, or pass --overwrite.")
