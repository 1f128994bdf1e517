"""Naming the files that commands write, so that none replaces another by accident."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rebair_sdk.errors import RebairError
from rebair_sdk.images import SUFFIXES, check_output_name, expand_folder

_LOSSLESS = (".png", ".tif", ".tiff", ".exr")


class Job(NamedTuple):
    source: Path
    destination: Path
    comparison: Path | None


def plan_outputs(
    inputs: Sequence[Path],
    references: Sequence[Path],
    output: Path,
    compare: bool,
    overwrite: bool,
    is_folder: bool = False,
) -> list[Job]:
    sources = list(dict.fromkeys(file for path in inputs for file in expand_folder(path)))
    one_file = len(inputs) == 1 and not inputs[0].is_dir()
    is_folder = is_folder or output.is_dir()
    if not is_folder and (output.suffix.lower() in SUFFIXES or (one_file and output.suffix)):
        check_output_name(output)
        if len(sources) > 1:
            raise RebairError(
                f"{len(sources)} photos cannot share the file {output}: name a folder."
            )
        destinations = [output]
    else:
        stems = Counter(source.stem.casefold() for source in sources)
        destinations = [output / _result_name(s, stems[s.stem.casefold()] > 1) for s in sources]
    jobs = [
        Job(source, path, path.with_suffix(".compare.png") if compare else None)
        for source, path in zip(sources, destinations, strict=True)
    ]
    _check_free(jobs, [*sources, *references], overwrite)
    return jobs


def _result_name(source: Path, shares_stem: bool) -> str:
    """Phones and cameras keep a photo in two formats under one name."""
    if source.suffix.lower() in _LOSSLESS:
        return source.name
    return f"{source.name if shares_stem else source.stem}.png"


def check_state_file(path: Path, overwrite: bool) -> None:
    # The suffix also keeps it from replacing any photo.
    if path.suffix.lower() != ".safetensors":
        raise RebairError(f"Cannot write {path}: the name of a state must end in .safetensors.")
    _check_replaceable(path, overwrite)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise RebairError(f"{path} exists already: choose another output, or pass --overwrite.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_free(jobs: Sequence[Job], originals: Sequence[Path], overwrite: bool) -> None:
    protected = {_identity(path) for path in originals if path.exists()}
    taken: dict[str, Path] = {}
    for source, *paths in jobs:
        for path in filter(None, paths):
            # Many file systems ignore case.
            if (rival := taken.setdefault(str(path).casefold(), source)) != source:
                raise RebairError(
                    f"{rival} and {source} would both be saved as {path}: rename one."
                )
            if path.exists() and _identity(path) in protected:
                raise RebairError(f"{path} is an input or a reference: choose another output.")
            _check_replaceable(path, overwrite)
