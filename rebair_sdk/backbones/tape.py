"""Recording what a model does after a given tensor, to do it again on another."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _Slot:
    """Stands for a tensor that depends on the source."""


class _Step(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    results: list[_Slot]


class Tape(TorchFunctionMode):
    """While active, records each torch call that depends on `source`.

    Every other tensor that those calls read, such as a global skip, is kept as a constant.
    """

    def __init__(self, source: Tensor) -> None:
        super().__init__()
        self._source, self._output = _Slot(), _Slot()
        self._steps: list[_Step] = []
        self.upscale = 1
        """How many times the recorded pixel shuffles enlarge."""
        # Holding the tensors keeps their ids from being reused.
        self._live = {id(source): (self._source, source)}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(id(value) in self._live for value in _leaves((args, kwargs))):
            return func(*args, **kwargs)
        arguments = _mapped(self._remember, (args, kwargs))
        result = func(*args, **kwargs)
        if func is torch.pixel_shuffle:
            self.upscale *= result.shape[-1] // args[0].shape[-1]
        if tensors := _results(result, args):
            self._steps.append(_Step(func, arguments, [self._track(t) for t in tensors]))
        return result

    def finish(self, output: Tensor) -> bool:
        """Name the tensor that `replay` returns. False if it does not depend on the source."""
        live, self._live = self._live, {}
        if id(output) in live:
            self._output = live[id(output)][0]
        return id(output) in live

    def replay(self, source: Tensor) -> Tensor:
        values = {self._source: source}

        def fill(value: Any) -> Any:
            if isinstance(value, _Slot):
                return values[value]
            return value.clone() if isinstance(value, Tensor) else value

        for step in self._steps:
            args, kwargs = _mapped(fill, step.arguments)
            results = _results(step.function(*args, **kwargs), args)
            values.update(zip(step.results, results, strict=True))
        return values[self._output]

    def _remember(self, value: Any) -> Any:
        if id(value) in self._live:
            return self._live[id(value)][0]
        # Constants are cloned here and in `replay`, since `skip += x` overwrites one.
        return value.clone() if isinstance(value, Tensor) else value

    def _track(self, tensor: Tensor) -> _Slot:
        self._live[id(tensor)] = (slot := _Slot(), tensor)
        return slot


def _results(result: Any, args: Any) -> list[Tensor]:
    """The tensors that a call made. `a[i] = b` returns nothing, and changes its first argument."""
    return [t for t in _leaves(args[0] if result is None else result) if isinstance(t, Tensor)]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(change, part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [_mapped(change, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return change(value)
