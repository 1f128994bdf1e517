"""Casting all of a network's weights in one call, where autocast takes two for each layer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.utils.compat import copy_all

_ALIGNMENT = 128
"""In values. A GPU's fastest kernels need weights that start at such multiples."""
_CASTS: ContextVar[Mapping[nn.Module, list[Tensor]] | None] = ContextVar("casts", default=None)


def _weights(layer: nn.Conv2d | nn.ConvTranspose2d, features: Tensor) -> list[Tensor]:
    casts = None if torch.compiler.is_compiling() else _CASTS.get()
    if casts and (cast := casts.get(layer)) and cast[0].dtype == features.dtype:
        return cast
    assert layer.bias is not None
    return [layer.weight, layer.bias]


class Conv(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        weight, bias = _weights(self, features)
        return F.conv2d(features, weight, bias, self.stride, self.padding)


class TransposedConv(nn.ConvTranspose2d):
    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        weight, bias = _weights(self, features)
        return F.conv_transpose2d(features, weight, bias, self.stride)


class WeightCasts:
    """Room for the weights of a module's `Conv` layers in another type. They get no gradients."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, Conv | TransposedConv)]
        weights = [weight for layer in layers for weight in layer.parameters()]
        ends = list(
            accumulate((-(-w.numel() // _ALIGNMENT) * _ALIGNMENT for w in weights), initial=0)
        )
        starts = iter(ends)
        with torch.inference_mode(False):
            room = next(module.parameters()).new_empty(ends[-1], dtype=dtype)
            self._casts: dict[Any, list[Tensor]] = {
                layer: [
                    room.as_strided(w.shape, w.stride(), next(starts)) for w in layer.parameters()
                ]
                for layer in layers
            }

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """They are filled anew each time, so that they never go stale."""
        weights = [weight for layer in self._casts for weight in (layer.weight, layer.bias)]
        copy_all([cast for pair in self._casts.values() for cast in pair], weights)
        token = _CASTS.set(self._casts)
        try:
            yield
        finally:
            _CASTS.reset(token)
