"""Locks between processes. The system frees them when their process ends, however it ends."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_SECONDS_BETWEEN_TRIES = 0.02


@contextmanager
def lock_file(path: Path, wait: bool) -> Iterator[None]:
    """Hold `path`, which exists for that time. Without `wait`, a held one is a BlockingIOError."""
    while True:
        with path.open("ab") as file:
            if not _try_lock(file):
                if not wait:
                    raise BlockingIOError(errno.EAGAIN, "Another run is using it")
                time.sleep(_SECONDS_BETWEEN_TRIES)
            # Its last holder may have removed it since we opened it.
            elif _is_at(file, path):
                try:
                    yield
                finally:
                    if sys.platform == "win32":
                        file.close()  # There, only a file that nobody has open can be removed.
                    with suppress(OSError):
                        path.unlink()
                return


def _try_lock(file: IO[bytes]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error comes from a network file system without locks, which must stay usable.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
