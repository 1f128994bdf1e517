"""Paths as users give them, and writes that never leave half a file."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.utils.locks import lock_file

PathLike = str | os.PathLike[str]

_ANYONE, _OWNER = 0o666, 0o600


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise RebairError(f"A {type(path).__name__} is not a path: give the name of a file.")
    if "\0" in os.fsdecode(path):
        raise RebairError(f"{path!r} is not a path: it has a null character.")
    # Unlike Path's method, this leaves a name such as ~draft.png alone.
    return Path(os.path.expanduser(os.fsdecode(path)))  # noqa: PTH111


def status_of(path: Path) -> os.stat_result | None:
    """Of the file that `path` leads to, or will lead to once its missing folders are made."""
    try:
        return Path(os.path.realpath(path)).stat()
    except OSError:
        return None


def existing_file(path: PathLike, kind: str) -> Path:
    """`path`, checked to be a readable file with something in it. `kind` names it in errors."""
    path = as_path(path)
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


def check_not_originals(outputs: Iterable[Path], originals: Iterable[Path]) -> None:
    """By the files themselves, since dots, links and case give each of them many names."""
    protected = {(s.st_dev, s.st_ino) for s in map(status_of, originals) if s}
    for path in outputs:
        if (status := status_of(path)) and (status.st_dev, status.st_ino) in protected:
            raise RebairError(f"{path} is an input or a reference: choose another output.")


def mode_within(paths: Iterable[Path]) -> int:
    """The widest mode that lets others do nothing that one of these files denies them."""
    mode = _ANYONE
    for status in filter(None, map(status_of, paths)):
        mode &= status.st_mode | _OWNER
    return mode


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Give the system's errors the name of what was being written."""
    try:
        yield
    except OSError as error:
        raise RebairError(f"Cannot write {path}: {first_line(error)}.") from error


@contextmanager
def making_folder(folder: Path) -> Iterator[None]:
    """Make it and its parents. If the block fails, those that are new and empty go again."""
    new = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in (path for path in new if ".." not in path.parts):
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def atomic_write(path: Path, mode: int = _ANYONE, replace: bool = True) -> Iterator[Path]:
    """Yield an empty file with the same suffix, which becomes `path` once it is on the disk.

    Writers of one path take turns. They use the same hidden names, so each clears away what a
    killed one left. The file is open to no more users than `mode`, or the one that it replaces.
    """
    hidden = f".rebair-{hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:16]}"
    temporary, lock = (path.parent / (hidden + end) for end in (path.suffix, "-lock"))
    with writing(path), making_folder(path.parent), lock_file(lock, wait=True):
        try:
            if (old := status_of(path)) and not stat.S_ISREG(old.st_mode):
                raise RebairError(f"Cannot write {path}: it is a folder or a device.")
            if old and not replace:
                raise RebairError(f"{path} exists already, and was left as it is.")
            temporary.unlink(missing_ok=True)
            temporary.touch(mode & mode_within([path]), exist_ok=False)
            yield temporary
            with temporary.open("ab") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_bytes(path: Path, content: bytes, mode: int = _ANYONE, replace: bool = True) -> None:
    with atomic_write(path, mode, replace) as temporary:
        temporary.write_bytes(content)


def check_can_write(path: Path) -> None:
    """Find out before long work, not after it. It makes no folder."""
    real = Path(os.path.realpath(path.parent)) / path.name
    with writing(path):
        folder = next(folder for folder in real.parents if folder.exists())
        with suppress(FileNotFoundError):
            (folder / path.name).lstat()  # Fails on a name that is too long.
        # Not by `tempfile`, which on Windows tries for hours in a folder that refuses it.
        (trial := folder / f".rebair-{uuid.uuid4().hex}").touch()
        trial.unlink()


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and refuse it to any other run until the block ends."""
    with ExitStack() as stack:
        with writing(folder):
            if folder.is_file():
                raise RebairError(f"Cannot write in {folder}: it is a file, not a folder.")
            stack.enter_context(making_folder(folder))
            stack.enter_context(lock_file(folder / ".rebair-lock", wait=False))
        yield
