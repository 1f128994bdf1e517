"""Paths as users give them, and writes that never leave half a file."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rebair_sdk.errors import RebairError, first_line

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike, kind: str) -> Path:
    """`path`, checked to be a readable file with something in it. `kind` names it in errors."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise RebairError(f"Cannot read the {kind} {path}: {first_line(error)}.") from error
    if not start:
        raise RebairError(f"Cannot read the {kind} {path}: the file is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise RebairError(f"{path} is a Git LFS pointer, not the {kind}: run `git lfs pull`.")
    return path


def utf8_name(path: Path) -> str:
    """For libraries that take no other."""
    try:
        return str(path).encode().decode()
    except UnicodeError as error:
        raise RebairError(f"The name {path} is not valid UTF-8: rename it.") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once it is complete."""
    temporary = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise RebairError(f"Cannot write {path}: {first_line(error)}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_can_write(path: Path) -> None:
    """Find out before long work, not after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise RebairError(f"Cannot write {path}: {first_line(error)}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
