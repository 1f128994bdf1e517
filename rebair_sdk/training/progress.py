"""How far a run has come, and stopping it between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    phase: Literal["reading", "training"]
    done: int
    total: int
    """Scenes while reading, steps while training."""
    loss: float | None = None
    """The mean of the steps before the last log."""
    gain: float | None = None
    """In dB over the backbone, at the last validation."""
    learning_rate: float | None = None
    shipped_gain: float | None = None
    scenes: str = ""
    """What both gains were measured on, in words."""
    is_better: bool = False
    """Than the shipped add-on, by more than the scenes' scatter explains."""
    fell_back: bool = False
    """The run ended no better, so the shipped weights were saved."""

    def verdict(self) -> str:
        if self.gain is None:
            return "None yet."
        text = (
            f"It gains {self.gain:+.2f} dB on {self.scenes}, "
            f"and the shipped add-on {self.shipped_gain:+.2f} dB."
        )
        kept = ", so the shipped weights were saved in its place" * self.fell_back
        return text if self.is_better else f"{text} It is no better{kept}."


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
