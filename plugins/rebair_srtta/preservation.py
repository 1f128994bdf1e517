"""Which weights matter most on clean images, and are kept as they are."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from rebair_sdk.ops import charbonnier
from rebair_sdk.plugin import Backbone
from rebair_srtta.crops import Turn, middle
from rebair_srtta.student import Student

_SIDE = 48
_TURNS = [Turn(axes, swap) for axes, swap in product([(), (2,), (3,), (2, 3)], (False, True))]


def free_weights(
    backbone: Backbone, names: Sequence[str], inputs: Sequence[Tensor], preserve: float
) -> dict[str, Tensor]:
    """Masks that are 0 on the share `preserve` of each tensor with the most Fisher information.

    `inputs` are clean, 1 x C x h x w. The loss is the distance from the model's own self-ensemble.
    """
    student = Student(backbone, names)
    importance = {name: torch.zeros_like(weight) for name, weight in student.snapshot().items()}
    for picture in inputs:
        crop = middle(picture, min(_SIDE, *picture.shape[2:]))
        with torch.no_grad():
            ensemble = sum(turn.undo(student.backbone(turn(crop))) for turn in _TURNS) / len(_TURNS)
        loss = charbonnier(255 * (student.backbone(crop) - ensemble))
        for name, gradient in student.gradients([loss]).items():
            importance[name] += gradient.square()

    def mask(scores: Tensor) -> Tensor:
        kept = scores.flatten().topk(int(preserve * scores.numel())).indices
        return scores.new_ones(scores.numel()).index_fill_(0, kept, 0).view(scores.shape)

    return {name: mask(scores) for name, scores in importance.items()}
