"""What the two presets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from numpy.random import Generator
from torch import Tensor
from torch.optim import Optimizer

from rebair_sdk.ops import downsample_bicubic
from rebair_sdk.plugin import Backbone
from rebair_srtta.config import SrttaConfig
from rebair_srtta.crops import ZOOM, at_least, middle
from rebair_srtta.damage import Damage
from rebair_srtta.preservation import free_weights
from rebair_srtta.student import fast_copy
from rebair_srtta.trial import run_trial

_TRIAL_SIDE = 32
_VALUES_AT_ONCE, _VALUES_AT_ONCE_ON_CUDA = 6e7, 5e8


class Observation(NamedTuple):
    image: Tensor
    references: Sequence[Tensor]
    damage: Damage
    random: Generator


class Objective(ABC):
    """The training for one image."""

    @abstractmethod
    def losses_at(self, student: Backbone, step: int) -> tuple[Iterator[Tensor], float]:
        """The parts of a step's loss, and its rate."""

    @abstractmethod
    def error(self, student: Backbone) -> float:
        """On crops that stay the same."""

    @abstractmethod
    def share_to_keep(self, student: Backbone, error_ratio: float) -> float:
        """Of the update, in 0..1, given the student's `error` over the backbone's."""


class Method(ABC):
    """A preset, with all that depends on the backbone and its scale alone. `photos` are clean."""

    keeps_optimizer_state: ClassVar[bool]
    """Whether the optimisers' state carries over with the weights."""

    def __init__(
        self, backbone: Backbone, scale: float, photos: Sequence[Tensor], config: SrttaConfig
    ) -> None:
        self.scale = scale
        self.backbone, self.teacher, self.photos = backbone, fast_copy(backbone), photos
        self.trial_image = at_least(middle(photos[0], _TRIAL_SIDE), _TRIAL_SIDE)
        self.names, cost = run_trial(backbone, self.output, self.trial_image)
        self.budget = config.budget(cost)
        values = _VALUES_AT_ONCE_ON_CUDA if backbone.device.type == "cuda" else _VALUES_AT_ONCE
        self.crops_at_once = max(int(values / (cost * self.budget.crop**2)), 1)

    @cached_property
    def step_sizes(self) -> dict[str, Tensor]:
        """For each weight that learns: how far a step of 1 moves it, or 0 where it is preserved."""
        units = self.units()
        if not self.budget.preserve:
            return units
        inputs = [downsample_bicubic(photo, ZOOM) for photo in self.photos]
        masks = free_weights(self.backbone, list(units), inputs, self.budget.preserve)
        return {name: unit * masks[name] for name, unit in units.items()}

    @abstractmethod
    def output(self, backbone: Backbone, images: Tensor) -> Tensor:
        """What the loss compares."""

    @staticmethod
    @abstractmethod
    def make_optimizers(weights: list[Tensor]) -> list[Optimizer]: ...

    @abstractmethod
    def units(self) -> dict[str, Tensor]:
        """`step_sizes`, before anything is preserved."""

    def is_needless(self, observation: Observation) -> bool:
        """Whether the backbone is seen to deal with this damage as it is."""
        return False

    @abstractmethod
    def objective(self, observation: Observation) -> Objective: ...
