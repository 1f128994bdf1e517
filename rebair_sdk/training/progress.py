"""How far a run has come, and stopping it between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    phase: Literal["matching", "training"]
    done: int
    total: int
    """Examples while matching, steps while training."""
    loss: float | None = None
    gain: float | None = None
    """In dB over the backbone, at the last validation. None without held-out scenes."""
    learning_rate: float | None = None


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, instead of raising halfway through an update."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    previous = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
