"""Finding out, in one pass forward and back, what a backbone can learn and at what cost."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rebair_sdk import RebairError
from rebair_sdk.plugin import Backbone
from rebair_srtta.student import Student


class Trial(NamedTuple):
    names: list[str]
    """Of the parameters that its plugin declares, those that the output is seen to depend on."""
    cost: float
    """Values kept for the backward pass, for each input pixel. Time and memory follow this."""


def run_trial(
    backbone: Backbone, output: Callable[[Backbone, Tensor], Tensor], image: Tensor
) -> Trial:
    starts = backbone.spec.adaptable or ("",)
    parameters = backbone.module.named_parameters()
    names = [name for name, w in parameters if name.startswith(starts) and w.is_floating_point()]
    student, kept = Student(backbone, names), []
    nudged = {name: weight * 1.01 + 1e-4 for name, weight in student.snapshot().items()}
    student.assign(nudged)

    def count(values: Tensor) -> None:
        kept.append(values.numel())

    try:
        gradients = student.gradients([output(student.backbone, image).square().mean()])
    except RuntimeError as error:
        cause = str(error).splitlines()[0].partition(":")[0].rstrip(".")
        raise RebairError(f"Cannot adapt {backbone.name}: it has no gradient ({cause}).") from error
    used = [name for name in names if name in gradients]
    if not any(gradients[name].any() for name in used):
        raise RebairError(f"Cannot adapt {backbone.name}: its output follows none of its weights.")
    now = dict(student.backbone.module.named_parameters())
    if rewritten := [name for name in used if not torch.equal(now[name], nudged[name])]:
        raise RebairError(f"Cannot adapt {backbone.name}: it rewrites {rewritten[0]} as it runs.")
    # A pass of its own, since these hooks switch off autograd's check for in-place changes.
    with torch.autograd.graph.saved_tensors_hooks(count, lambda _: image):
        output(student.backbone, image)
    return Trial(used, sum(kept) / image[:, 0].numel())
