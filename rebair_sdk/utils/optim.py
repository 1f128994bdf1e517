"""Muon (Jordan et al., 2024) for convolutions, which `torch.optim.Muon` does not accept."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NARROWEST_HIDDEN_LAYER = 16


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of B x R x C matrices near one, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum, scaled so that `lr` means what it does for Adam."""

    def __init__(self, weights: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                nesterov = torch.stack([self._advance(w, group["momentum"]) for w in weights])
                updates = _orthogonalise(nesterov.flatten(2))
                rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
                for weight, update in zip(weights, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=rate)

    def _advance(self, weight: Tensor, momentum: float) -> Tensor:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["average"] = torch.zeros_like(weight)
        state["average"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(state["average"], momentum)


def make_optimizers(
    weights: Iterable[Tensor], momentum: float = 0.95
) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers and Adam for the rest: biases, and layers that touch pixels.

    Call `set_rate` before the first step.
    """
    hidden: list[Tensor] = []
    rest: list[Tensor] = []
    for weight in weights:
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST_HIDDEN_LAYER
        (hidden if is_hidden else rest).append(weight)
    optimizers: list[torch.optim.Optimizer] = (
        [Muon(hidden, momentum, weight_decay=0.02)] if hidden else []
    )
    if rest:
        optimizers.append(torch.optim.Adam(rest, 0, betas=(min(momentum, 0.9), 0.99), foreach=True))
    return optimizers


def set_rate(optimizers: Iterable[torch.optim.Optimizer], rate: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate
