"""The copy of a backbone that learns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rebair_sdk.plugin import Backbone, set_rate


class _Pinned(nn.Parameter):
    """Ignores writes to `data`, with which models such as SPAN rebuild weights at each call."""

    @property
    def data(self) -> Tensor:
        return self.detach().clone()

    @data.setter
    def data(self, values: Tensor) -> None:
        pass


def fast_copy(backbone: Backbone, names: Collection[str] = ()) -> Backbone:
    """In bf16 where that is fast and safe. fp16 would lose the gradients."""
    twin = backbone.trainable_copy(names)
    twin.request_precision("bf16" if backbone.fast_precision == "bf16" else "fp32")
    return twin


class Student:
    """The named parameters of `backbone`, cloned, or else taken from `start`."""

    def __init__(
        self, backbone: Backbone, names: Sequence[str], start: Mapping[str, Tensor] | None = None
    ) -> None:
        self._precision = backbone.precision
        self.backbone = fast_copy(backbone, names)
        own = dict(self.backbone.module.named_parameters())
        self.weights: dict[str, Tensor] = {name: own[name].requires_grad_() for name in names}
        for weight in self.weights.values():
            if type(weight) is nn.Parameter:
                weight.__class__ = _Pinned
        self.assign(start or {})

    @torch.no_grad()
    def assign(self, weights: Mapping[str, Tensor]) -> None:
        for name, values in weights.items():
            self.weights[name].copy_(values)
        torch.clear_autocast_cache()

    def snapshot(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self.weights.items()}

    def gradients(self, losses: Iterable[Tensor]) -> dict[str, Tensor]:
        """Of their sum, for the weights that have any. Each loss is freed before the next."""
        for weight in self.weights.values():
            weight.grad = None
        for loss in losses:
            if loss.requires_grad:
                loss.backward()
        return {name: w.grad for name, w in self.weights.items() if w.grad is not None}

    def finished(self, note: str) -> Backbone:
        """Frozen, and in the precision of the original."""
        for weight in self.weights.values():
            weight.requires_grad_(False).grad = None
        self.backbone.request_precision(self._precision)
        self.backbone.note = note
        return self.backbone


class StudentOptimizer:
    """Moves each of a student's weights by its optimiser's step times its `step_sizes`."""

    def __init__(
        self,
        student: Student,
        step_sizes: Mapping[str, Tensor],
        make_optimizers: Callable[[list[Tensor]], list[Optimizer]],
    ) -> None:
        self._student, self._step_sizes = student, step_sizes
        self._moves = {name: torch.zeros_like(student.weights[name]) for name in step_sizes}
        self.optimizers = make_optimizers(list(self._moves.values()))

    def learn(self, losses: Iterable[Tensor], rate: float) -> None:
        gradients = self._student.gradients(losses)
        for name, move in self._moves.items():
            move.zero_().grad = gradients.get(name)
        set_rate(self.optimizers, rate)
        for optimizer in self.optimizers:
            optimizer.step()
        with torch.no_grad():
            for name, move in self._moves.items():
                self._student.weights[name].addcmul_(move, self._step_sizes[name])
        # Inside the caller's autocast, the old weights' casts would be used again.
        torch.clear_autocast_cache()
