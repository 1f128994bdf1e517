"""Holding any number of large pictures in a fixed amount of memory."""

import tempfile
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.tiling import Region

BYTES_IN_MEMORY = 64 * 2**20


class Slot(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Shelf:
    """Once it is full, it moves to a temporary file that has no name and ends with the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, pixels: NDArray[Any]) -> Slot:
        """`pixels` is contiguous, H x W x C."""
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                self._file.write(pixels.data)
                self._file.flush()
        except OSError as error:
            raise RebairError(
                f"Cannot keep the references in {tempfile.gettempdir()}: {first_line(error)}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        return Slot(start, pixels.shape, pixels.dtype)

    def get(self, slot: Slot, region: Region) -> NDArray[Any]:
        rows = np.empty((region.size[0], *slot.shape[1:]), slot.dtype)
        with self._lock:
            self._file.seek(slot.start + region.top * rows[0].nbytes)
            self._file.readinto(rows.data)
        return rows[:, region.left : region.right]
