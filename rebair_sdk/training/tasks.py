"""The backbones, damage and scales that an add-on is trained behind."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.loading import load_backbone
from rebair_sdk.data.degradations import Degradation
from rebair_sdk.errors import RebairError
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.ops.resizing import cell_size
from rebair_sdk.ops.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.utils.validation import checked_scale

_FINEST_FRACTION = 4


class Task(NamedTuple):
    """A further backbone to train an image-space add-on behind."""

    model: Any
    """Anything that `wrap` takes."""
    degradation: str = "bicubic"
    weight: float = 1.0
    """Its share of the steps, where the restorer's own backbone has 1."""
    scale: float | None = None
    """If not the model's own."""


class LoadedTask(NamedTuple):
    backbone: Backbone
    degradation: Degradation
    weight: float
    scale: float
    takes_pairs: bool = False
    """Whether it restores the damaged inputs that come with some photos."""

    @property
    def grid(self) -> int:
        """A crop whose edges are multiples of this has whole pixels of the input too."""
        if isinstance(self.scale, int):
            return math.lcm(self.scale, cell_size(self.scale))
        return _as_fraction(self.scale).numerator

    def crop_side(self, wanted: int) -> int:
        return max(wanted // self.grid, 1) * self.grid

    def in_input(self, region: Region) -> Region:
        return Region(*(round(n / self.scale) for n in region))

    def describe(self) -> tuple[str, float, str]:
        damage = self.degradation.text + (" in grey" if self.backbone.spec.channels == 1 else "")
        return self.backbone.fingerprint().weights, self.scale, damage


def load_tasks(restorer: Restorer, config: TrainConfig, also: Sequence[Task]) -> list[LoadedTask]:
    """The restorer's own come first, one for each scale."""
    if also and restorer.addon and restorer.addon.feature_channels:
        raise RebairError('Only an add-on with split="image" can train behind several backbones.')
    own, scales = restorer.backbone, config.scales or (restorer.backbone.scale,)
    damage = Degradation(config.degradation)
    tasks = [LoadedTask(own, damage, 1 / len(scales), _rounded(scale), True) for scale in scales]
    for task in also:
        backbone = load_backbone(task.model, device=restorer.device)
        scale = _rounded(backbone.scale if task.scale is None else task.scale)
        tasks.append(LoadedTask(backbone, Degradation(task.degradation), task.weight, scale))
    return tasks


def _as_fraction(scale: float) -> Fraction:
    return Fraction(scale).limit_denominator(_FINEST_FRACTION)


def _rounded(scale: float) -> float:
    """To halves, thirds or quarters: with finer ones, no small crop has whole pixels."""
    fraction = _as_fraction(checked_scale(scale))
    return fraction.numerator if fraction.denominator == 1 else float(fraction)
