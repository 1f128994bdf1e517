"""The two splits that need no plugin: at the output image, and at a named layer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk.backbones.spec import Call, Encoding, Split
from rebair_sdk.backbones.tape import Tape
from rebair_sdk.errors import RebairError
from rebair_sdk.pixels import Size, size_of
from rebair_sdk.tiling import Region


def image_split(run: Call) -> Split:
    return Split(
        encode=lambda module, image, size: Encoding(run(module, image, size), None),
        decode=lambda module, features, context: features,
    )


def find_layer(module: nn.Module, name: str) -> nn.Module:
    layers = dict(module.named_modules())
    if name not in layers:
        last = ", ".join([n for n, layer in layers.items() if not any(layer.children())][-3:])
        raise RebairError(f"The model has no layer '{name}' to split at; its last ones are {last}.")
    return layers[name]


@contextmanager
def float32_from(layer: nn.Module, watch: Callable[[Tensor], Any] | None = None) -> Iterator[None]:
    """From `layer` on, the forward pass runs in float32, inside the context `watch(input)`."""
    with ExitStack() as stack:

        def arrive(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            features = inputs[0].float()
            stack.enter_context(torch.autocast(features.device.type, enabled=False))
            if watch:
                stack.enter_context(watch(features))
            return features, *inputs[1:]

        stack.callback(layer.register_forward_pre_hook(arrive).remove)
        yield


class _Tail(NamedTuple):
    tape: Tape
    padded: Tensor
    window: Region


def layer_split(run: Call, name: str) -> Split:
    """Split at the input of the layer `name`. The decoder replays what the model did from there."""

    def refuse(reason: str) -> RebairError:
        return RebairError(f"Cannot split at '{name}': {reason}; name the model's last layer.")

    def encode(module: nn.Module, image: Tensor, size: Size) -> Encoding:
        visits: list[tuple[Tensor, Tape]] = []

        def record(features: Tensor) -> Tape:
            if visits:
                raise refuse("it runs more than once")
            visits.append((features.clone(), Tape(features)))
            return visits[0][1]

        with float32_from(find_layer(module, name), record):
            output = run(module, image, size)
        if not visits or not visits[0][1].finish(output):
            raise refuse("the output does not depend on it")
        padded, tape = visits[0]
        if padded.ndim != 4 or padded.shape[2] < size[0] or padded.shape[3] < size[1]:
            raise refuse(
                f"its input {tuple(padded.shape)} is not a map of the output's size {size}"
            )
        window = _window_under_output(tape, padded, size)
        return Encoding(window.of(padded), _Tail(tape, padded, window))

    def decode(module: nn.Module, features: Tensor, tail: _Tail) -> Tensor:
        padded = tail.padded.clone()
        tail.window.of(padded).copy_(features)
        return tail.tape.replay(padded)

    return Split(encode, decode)


@torch.no_grad()
def _window_under_output(tape: Tape, padded: Tensor, size: Size) -> Region:
    """Which sides did the model pad? Spoil one pixel of the features and see where that shows."""
    top = left = 0
    if size_of(padded) != size:
        y, x = padded.shape[2] // 2, padded.shape[3] // 2
        spoiled = padded.clone()
        spoiled[:, :, y, x] = torch.nan
        rows, columns = tape.replay(spoiled)[0, 0].isnan().nonzero(as_tuple=True)
        top, left = (
            _offset(y, rows, size[0], padded.shape[2]),
            _offset(x, columns, size[1], padded.shape[3]),
        )
    return Region(top, left, top + size[0], left + size[1])


def _offset(spoiled: int, shown: Tensor, length: int, padded_length: int) -> int:
    if not len(shown) or shown.min() == 0 or shown.max() == length - 1:
        return 0  # The mark is cut off in a tiny image; most models pad only at the far side.
    return min(max(spoiled - int(shown.min() + shown.max()) // 2, 0), padded_length - length)
