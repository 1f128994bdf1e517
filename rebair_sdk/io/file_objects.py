"""Binary file objects: open files, `BytesIO` and uploads."""

import inspect
import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeGuard

from rebair_sdk.errors import RebairError, first_line

BinaryFile = IO[bytes]

MOST_BYTES = 2**32
"""The largest picture takes this much as uncompressed floats, and a stream may never end."""

_CHUNK = 2**20


def is_file_object(thing: object) -> TypeGuard[BinaryFile]:
    return not isinstance(thing, os.PathLike) and any(hasattr(thing, a) for a in ("read", "write"))


def name_of(file: BinaryFile) -> str | None:
    """An upload's `name` may be that of its form's field, so `filename` comes first."""
    for name in (getattr(file, "filename", None), getattr(file, "name", None)):
        if isinstance(name, str | bytes | os.PathLike) and (text := os.fsdecode(name)):
            return text.replace("\0", "")
    return None


def label_of(file: BinaryFile) -> str:
    """For messages."""
    return name_of(file) or f"<{type(file).__name__}>"


def paths_of(file: BinaryFile) -> tuple[Path, ...]:
    """The file on the disk that it has open, if there is one. An upload's name proves nothing."""
    with suppress(AttributeError, OSError, ValueError):
        if (name := name_of(file)) and os.path.samestat(Path(name).stat(), os.fstat(file.fileno())):
            return (Path(name).resolve(),)
    return ()


@contextmanager
def on_disk(file: BinaryFile) -> Iterator[Path]:
    """A private copy, since OpenImageIO reads only paths. The block's errors name `file`.

    One that can seek is read from its start, and left where it was.
    """
    label = label_of(file)
    with tempfile.TemporaryDirectory(prefix="rebair-") as folder:
        # Some formats are known by their suffix alone. The rest of the name is a stranger's text.
        suffix = re.search(r"\.[a-zA-Z0-9]{1,8}\Z", label)
        path = Path(folder) / f"image{suffix[0] if suffix else ''}"
        with _using(file, f"Cannot read the image {label}") as source, path.open("wb") as copy:
            _copy(source, copy)
        try:
            yield path
        except RebairError as error:
            raise RebairError(str(error).replace(str(path), label)) from error


def write_to(file: BinaryFile, content: bytes) -> None:
    """From its position on. It stays open."""
    with _using(file, f"Cannot write {label_of(file)}") as target:
        while content:
            written = target.write(content)
            if not isinstance(target, io.RawIOBase):
                break
            if not written:
                raise OSError("it takes no more")
            content = content[written:]  # Without a buffer, it may take only a part.
        if hasattr(target, "flush"):
            target.flush()


@contextmanager
def _using(file: Any, failure: str) -> Iterator[Any]:
    if inspect.iscoroutinefunction(getattr(file, "read", None)):
        file = getattr(file, "file", None)  # Where Starlette's uploads keep an ordinary one.
        if not is_file_object(file):
            raise RebairError(f"{failure}: it is asynchronous, so use a BytesIO.")
    if getattr(file, "closed", False):
        raise RebairError(f"{failure}: the file is closed.")
    if isinstance(file, io.TextIOBase) or isinstance(getattr(file, "encoding", None), str):
        raise RebairError(f"{failure}: it is open as text, so add 'b' to its mode.")
    try:
        yield file
    except (io.UnsupportedOperation, AttributeError) as error:
        raise RebairError(f"{failure}: it is not open for that.") from error
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise RebairError(f"{failure}: {first_line(error)}.") from error


def _copy(source: BinaryFile, copy: BinaryFile) -> None:
    position = source.tell() if hasattr(source, "seekable") and source.seekable() else None
    try:
        if position is not None:
            source.seek(0)
        while chunk := source.read(_CHUNK):
            copy.write(chunk)
            if copy.tell() > MOST_BYTES:
                raise ValueError(f"it has more than {MOST_BYTES / 2**30:g} GB")
    finally:
        if position is not None:
            source.seek(position)
