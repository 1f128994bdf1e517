"""Which stages learn at each step, and at what rate."""

from itertools import accumulate
from typing import NamedTuple

from rebair_sdk.errors import RebairError
from rebair_sdk.training.config import Phase, TrainConfig


class ScheduleStep(NamedTuple):
    stages: frozenset[int]
    """Counted from 0."""
    rate: float


def rate_at(peak: float, step: int, steps: int) -> float:
    """Warm up briefly, then fall in a straight line to zero at `steps`."""
    warm_up = min(100, 1 + steps // 10)
    return peak * min(1, (step + 1) / warm_up) * (1 - step / steps)


class Schedule:
    """The config's phases, stretched in proportion to fill its steps."""

    def __init__(self, config: TrainConfig, stages: int) -> None:
        whole = Phase(stages=tuple(range(1, stages + 1)), steps=config.steps)
        assert config.learning_rate
        self._phases, self._rate = config.phases or (whole,), config.learning_rate
        if (named := max(max(phase.stages) for phase in self._phases)) > stages:
            raise RebairError(f"A phase trains stage {named}, but the add-on has {stages}.")
        ends = list(accumulate(phase.steps for phase in self._phases))
        # Rounded down, so that the shortest run still ends with the last phase.
        self._ends = [end * config.steps // ends[-1] for end in ends]
        self.starts = [0, *self._ends[:-1]]

    def __getitem__(self, step: int) -> ScheduleStep:
        index = next(index for index, end in enumerate(self._ends) if step < end)
        phase, start = self._phases[index], self.starts[index]
        rate = rate_at(phase.learning_rate or self._rate, step - start, self._ends[index] - start)
        return ScheduleStep(frozenset(stage - 1 for stage in phase.stages), rate)
