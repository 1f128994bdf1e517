"""Replaying the network as a CUDA graph. On a small image, a GPU otherwise waits for Python."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rebair_sdk.network import Network

_MOST_PIXELS = 2_500_000
"""Of images, counted once for each reference. Beyond this the GPU is kept busy anyway."""


class NetworkRunner:
    """Calls the network, compiled if asked. Calls that repeat their shapes replay one graph."""

    def __init__(self, network: Network, compiles: bool) -> None:
        self.network, self.compiles = network, compiles
        self._function: Callable[..., tuple[Tensor, Tensor]] = (
            torch.compile(network.forward, dynamic=False) if compiles else network
        )
        self._lock = threading.Lock()
        self._last_key: object = None
        self._graph: _Graph | None = None

    def __reduce__(self) -> Any:
        return NetworkRunner, (self.network, self.compiles)

    def __call__(self, *inputs: Tensor, **hints: Any) -> tuple[Tensor, Tensor]:
        """As `Network.forward`."""
        if not self.network.capturable:
            return self._function(*inputs, **hints)
        # Such a network reads no hints, and each new one would compile it again.
        restored, references = inputs[0], inputs[3]
        is_small = len(references) * restored[0, 0].numel() <= _MOST_PIXELS
        if not (restored.is_cuda and is_small) or torch.is_grad_enabled():
            return self._function(*inputs)
        with self._lock, torch.cuda.device(restored.device):
            key = self._key(inputs)
            repeats, self._last_key = key == self._last_key, key
            if not (self._graph and self._graph.key == key):
                # While a graph is captured, some CUDA calls of any other thread fail.
                if not repeats or threading.active_count() > 1:
                    return self._function(*inputs)
                self._graph = None  # Frees its memory first.
                self._graph = _Graph(self._function, inputs, key)
            return self._graph.replay(inputs)

    def release(self) -> None:
        """Give the graph's memory back."""
        with self._lock:
            self._graph = self._last_key = None

    def _key(self, inputs: tuple[Tensor, ...]) -> object:
        """A graph reads the weights where they lay, so it sees changes in place but no others."""
        network = self.network
        return (
            [tensor.shape for tensor in inputs],
            [weight.data_ptr() for weight in network.parameters()],
            (network.precision, network.quality, torch.cuda.current_stream()),
        )


class _Graph:
    def __init__(
        self, function: Callable[..., tuple[Tensor, Tensor]], inputs: tuple[Tensor, ...], key: Any
    ) -> None:
        self.key, self._graph = key, torch.cuda.CUDAGraph()
        # Casts that a caller's autocast has cached would be freed under the graph.
        torch.clear_autocast_cache()
        with torch.inference_mode(False), torch.no_grad():
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=torch.cuda.Stream()):
                self._outputs = function(*self._inputs)
        torch.clear_autocast_cache()

    def replay(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        for place, tensor in zip(self._inputs, inputs, strict=True):
            place.copy_(tensor)
        self._graph.replay()
        return self._outputs[0].clone(), self._outputs[1].clone()
