"""Calling the network with little overhead. On a small image, a GPU otherwise waits for Python."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.inference.network import Network
from rebair_sdk.ops.casting import WeightCasts
from rebair_sdk.refiner.addon import RefinerOutput
from rebair_sdk.utils.compat import compiler_failure
from rebair_sdk.utils.devices import DTYPES

_MOST_PIXELS = 2_500_000
"""Of images, counted once for each reference. Beyond this a GPU is kept busy without a graph."""

RunNetwork = Callable[..., tuple[Tensor, Tensor]]


class NetworkRunner:
    """Compiled if asked. On a GPU, calls that repeat their shapes replay one CUDA graph."""

    def __init__(self, network: Network, compiles: bool) -> None:
        self.network, self._lock = network, threading.Lock()
        self._compiled = torch.compile(network.forward, dynamic=False) if compiles else None
        self._casts: WeightCasts | None = None
        self._graph: _Graph | None = None
        self._last_key: object = None

    def __reduce__(self) -> Any:
        return NetworkRunner, (self.network, bool(self._compiled))

    def __call__(self, *inputs: Tensor, **hints: Any) -> tuple[Tensor, Tensor]:
        """As `Network.forward`."""
        if not self.network.capturable:
            return self._run(*inputs, **hints)
        # Such a network reads no hints, and each new one would compile it again.
        restored, references = inputs[0], inputs[3]
        is_small = len(references) * restored.shape[2] * restored.shape[3] <= _MOST_PIXELS
        if not (restored.is_cuda and is_small) or torch.is_grad_enabled():
            return self._run(*inputs)
        with self._lock, torch.cuda.device(restored.device):
            key = self._key(inputs)
            repeats, self._last_key = key == self._last_key, key
            if not (self._graph and self._graph.key == key):
                # While a graph is captured, some CUDA calls of any other thread fail.
                if not repeats or threading.active_count() > 1:
                    return self._run(*inputs)
                self._graph = None  # Frees its memory first.
                self._graph = _Graph(self._run, inputs, key)
            return self._graph.replay(inputs)

    def refine(self, *inputs: Tensor, **hints: Any) -> RefinerOutput:
        """As `Network.refine`. It is neither compiled nor replayed."""
        with self._cast_weights():
            return self.network.refine(*inputs, **hints)

    def reset(self) -> None:
        """Drop what was made for the last device and precision."""
        with self._lock:
            self._casts = self._graph = self._last_key = None

    def _run(self, *inputs: Tensor, **hints: Any) -> tuple[Tensor, Tensor]:
        if self._compiled:
            try:
                return self._compiled(*inputs, **hints)
            except RuntimeError as error:
                if (cause := compiler_failure(error)) is None:
                    raise
                raise RebairError(
                    f"Cannot compile the network ({first_line(cause)}): "
                    "install a C++ compiler, or leave out compile=True."
                ) from error
        with self._cast_weights():
            return self.network(*inputs, **hints)

    def _cast_weights(self) -> AbstractContextManager[object]:
        if self.network.precision == "fp32" or torch.is_grad_enabled():
            return nullcontext()
        self._casts = self._casts or WeightCasts(self.network, DTYPES[self.network.precision])
        return self._casts.in_use()

    def _key(self, inputs: tuple[Tensor, ...]) -> object:
        """A graph reads the weights where they lay, so it sees changes in place but no others."""
        return (
            [tensor.shape for tensor in inputs],
            [weight.data_ptr() for weight in self.network.parameters()],
            (self.network.precision, self.network.quality, torch.cuda.current_stream()),
            torch.is_inference_mode_enabled(),
        )


class _Graph:
    def __init__(self, run: RunNetwork, inputs: tuple[Tensor, ...], key: object) -> None:
        self.key, self._graph = key, torch.cuda.CUDAGraph()
        self._inputs = [tensor.clone() for tensor in inputs]
        # Casts that a caller's autocast has cached would be freed under the graph.
        torch.clear_autocast_cache()
        with torch.cuda.graph(self._graph, stream=torch.cuda.Stream()):
            self._outputs = run(*self._inputs)
        torch.clear_autocast_cache()

    def replay(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        for place, tensor in zip(self._inputs, inputs, strict=True):
            place.copy_(tensor)
        self._graph.replay()
        return self._outputs[0].clone(), self._outputs[1].clone()
