"""Holding any number of large pictures in a fixed amount of memory."""

import mmap
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.ops.tiling import Region

BYTES_IN_MEMORY = 64 * 2**20


class _Place(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


StoredPixels = _Place | NDArray[Any]


class PixelStore:
    """Once it is full, it goes on in a nameless temporary file that ends with the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock, self._bytes = threading.Lock(), 0

    def put(self, pixels: NDArray[Any]) -> StoredPixels:
        """`pixels` is contiguous, H x W x C, and is not changed afterwards."""
        with self._lock:
            self._bytes += pixels.nbytes
            if self._bytes <= BYTES_IN_MEMORY:
                return pixels
            try:
                return _Place(self._append(pixels), pixels.shape, pixels.dtype)
            except OSError as error:
                raise RebairError(
                    f"Cannot keep the references in {tempfile.gettempdir()}: {first_line(error)}. "
                    "Set TMPDIR to a folder with more room."
                ) from error

    def get(self, slot: StoredPixels, region: Region) -> NDArray[Any]:
        rows, columns = slice(region.top, region.bottom), slice(region.left, region.right)
        if not isinstance(slot, _Place):
            return slot[rows, columns]
        assert self._file
        # Mapped and not read, since forked processes would share the file's position.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return np.ndarray(slot.shape, slot.dtype, content, slot.start)[rows, columns].copy()

    def _append(self, pixels: NDArray[Any]) -> int:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(0, 2)
        self._file.write(pixels.data)
        self._file.flush()
        return start
