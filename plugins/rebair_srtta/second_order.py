"""The paper's method: damage the input further, and learn to give the features that it had."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.optim import Optimizer

from rebair_sdk.ops import charbonnier, scaled, size_of
from rebair_sdk.plugin import Backbone
from rebair_srtta.crops import Turn, at_least
from rebair_srtta.damage import second_order
from rebair_srtta.method import Method, Objective, Observation

_HELD_OUT_CROPS = 4
_BODY = ("body.", "conv_after_body.")
"""All that the authors train of EDSR, in a model that has such a part."""


class SecondOrder(Method):
    keeps_optimizer_state = True

    def output(self, backbone: Backbone, images: Tensor) -> Tensor:
        unit = backbone.spec.feature_unit if backbone.spec.split else 1
        features = backbone.encode(images, scaled(size_of(images), self.scale)).features
        return features if unit == 255 else features * (255 / unit)

    @staticmethod
    def make_optimizers(weights: list[Tensor]) -> list[Optimizer]:
        return [torch.optim.Adam(weights, foreach=True)]

    def units(self) -> dict[str, Tensor]:
        body = [name for name in self.names if name.startswith(_BODY)]
        return dict.fromkeys(body or self.names, torch.ones((), device=self.backbone.device))

    def objective(self, observation: Observation) -> Objective:
        return _Objective(self, observation)


class _Objective(Objective):
    def __init__(self, method: SecondOrder, observation: Observation) -> None:
        self._method, self._observation = method, observation
        self._image = at_least(observation.image, method.budget.crop)
        crops, self._held_out = self._draw(_HELD_OUT_CROPS)
        with torch.no_grad():
            self._answers = method.output(method.teacher, crops)

    def losses_at(self, student: Backbone, step: int) -> tuple[Iterator[Tensor], float]:
        return self._losses(student), self._method.budget.learning_rate

    @torch.no_grad()
    def error(self, student: Backbone) -> float:
        return float(charbonnier(self._method.output(student, self._held_out) - self._answers))

    def share_to_keep(self, student: Backbone, error_ratio: float) -> float:
        """All, as in the paper: its loss says little about the result."""
        return 1

    def _losses(self, student: Backbone) -> Iterator[Tensor]:
        method, budget = self._method, self._method.budget
        pairs = (part.split(method.crops_at_once) for part in self._draw(budget.batch_size))
        for crops, worse in zip(*pairs, strict=True):
            with torch.no_grad():
                goals = [method.output(model, crops) for model in (student, method.teacher)]
            features = method.output(student, worse)
            consistency, anchor = (charbonnier(features - goal) for goal in goals)
            yield (consistency + anchor) * len(crops) / budget.batch_size

    def _draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Crops of the input, and the same with further damage."""
        random, side = self._observation.random, self._method.budget.crop
        corners = random.integers([n - side + 1 for n in size_of(self._image)], size=(count, 2))
        crops = torch.cat(
            [Turn.draw(random)(self._image[..., y : y + side, x : x + side]) for y, x in corners]
        )
        return crops, second_order(crops, self._observation.damage.kinds, random)
