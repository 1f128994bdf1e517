"""What `evaluate` returns."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class Scores:
    psnr: float
    ssim: float
    """These two are on luma."""
    rgb_psnr: float
    lpips: float | None = None


@dataclass(frozen=True)
class Row:
    name: str
    references: int
    backbone: Scores
    wrapped: Scores
    seconds: float = field(compare=False)
    """For restoring, without reading files or scoring."""
    domain: str = ""
    reference_names: tuple[str, ...] = ()
    """The files that were used: with "best", the one that was chosen."""

    @property
    def gain(self) -> float:
        """In dB."""
        return self.wrapped.psnr - self.backbone.psnr

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "gain": self.gain}


@dataclass(frozen=True)
class Parameters:
    train: int
    """The add-on's."""
    enhance: int
    """With the backbone's."""
    total: int
    """With the matchers' too."""


@dataclass(frozen=True)
class Report:
    scenes: tuple[Row, ...]
    parameters: Parameters
    peak_memory_gb: float | None = field(compare=False)
    """Of the largest process: its tensors on a GPU, or else all of it, which Windows cannot say."""
    setup: dict[str, Any] = field(default_factory=dict, compare=False)
    """What is needed to repeat the numbers: the options, the device and the versions."""

    @property
    def mean(self) -> Row:
        """The mean scores and time, and the total number of references."""
        return _mean("mean", self.scenes)

    @property
    def domains(self) -> tuple[Row, ...]:
        """The mean of each kind of damage, if there were several."""
        names = dict.fromkeys(row.domain for row in self.scenes)
        means = (_mean(name, [row for row in self.scenes if row.domain == name]) for name in names)
        return tuple(means) if len(names) > 1 else ()

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.setup,
            "scenes": [row.to_dict() for row in self.scenes],
            "domains": [row.to_dict() for row in self.domains],
            "mean": self.mean.to_dict(),
            "parameters": asdict(self.parameters),
            "peak_memory_gb": self.peak_memory_gb,
        }


def _mean(name: str, rows: Sequence[Row]) -> Row:
    def average(scores: list[Scores]) -> Scores:
        columns = zip(*map(astuple, scores), strict=True)
        return Scores(*(fmean(column) for column in columns if None not in column))

    return Row(
        name,
        sum(row.references for row in rows),
        average([row.backbone for row in rows]),
        average([row.wrapped for row in rows]),
        fmean(row.seconds for row in rows),
    )
