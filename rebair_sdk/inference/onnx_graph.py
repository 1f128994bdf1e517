"""The network in a form that torch's ONNX exporter takes, with its sizes left open."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rebair_sdk.inference.network import Network


class OneImage(nn.Module):
    """`Network` for N = 1, which needs no `owners`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        restored: Tensor,
        enlarged: Tensor,
        scale: Tensor,
        references: Tensor,
        homographies: Tensor,
        sizes: Tensor,
    ) -> tuple[Tensor, Tensor]:
        inputs = restored, enlarged, scale, references, homographies, sizes
        owners = torch.zeros(references.shape[0], dtype=torch.long)
        with _Exportable():
            return self.network(*inputs, owners, precision="fp32")


def _unfold(tensor: Tensor, axis: int, size: int, step: int) -> Tensor:
    """torch's own would fix `size`."""
    starts = step * torch.arange((tensor.shape[axis] - size) // step + 1)
    indices = starts[:, None] + torch.arange(size)
    windows = tensor.index_select(axis, indices.flatten()).unflatten(axis, indices.shape)
    return windows.movedim(axis % tensor.ndim + 1, -1)


def _rsub(tensor: Tensor, other: float, alpha: float = 1) -> Tensor:
    """torch's own would fix `alpha`, which depends on a reference's size."""
    return other - alpha * tensor


def _clamp(clamp: Callable[..., Tensor], tensor: Tensor, *limits: Any, **named: Any) -> Tensor:
    """The exporter fails on a float and an integer as the two limits."""
    if tensor.is_floating_point():
        limits = tuple(float(limit) if isinstance(limit, int) else limit for limit in limits)
    return clamp(tensor, *limits, **named)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.unfold: _unfold,
    torch.rsub: _rsub,
    **{clamp: partial(_clamp, clamp) for clamp in (Tensor.clamp, Tensor.clamp_)},
}


class _Exportable(TorchFunctionMode):
    """Swaps calls for equal ones that are slower in torch, so the network's code keeps its own."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))
