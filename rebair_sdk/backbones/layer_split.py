"""The split at a named layer, for a model that has no written one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.backbones.calling import picture_in
from rebair_sdk.backbones.spec import Decoder, Encoder, Encoding
from rebair_sdk.backbones.tape import Tape
from rebair_sdk.errors import RebairError
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import Region


class _Recording(NamedTuple):
    tape: Tape
    source: Tensor
    """The layer's input."""
    window: Region
    """The part of it, once enlarged, that lies under the output."""


@dataclass(frozen=True)
class LayerEncoder(Encoder):
    """Runs the whole model, keeps the input of `layer`, and records all that follows from it."""

    layer: str
    call: Callable[[Any, Tensor, Size], Any]

    def __call__(self, model: nn.Module, image: Tensor, size: Size) -> Encoding:
        visits: list[tuple[Tensor, Tape]] = []

        def record(features: Tensor) -> Tape:
            if visits:
                raise self._refusal("it runs more than once")
            visits.append((features.clone(), Tape(features)))
            return visits[0][1]

        with float32_from(_find_layer(model, self.layer), record):
            output = picture_in(self.call(model, image, size))
        if not visits or not visits[0][1].finish(output):
            raise self._refusal("the output does not depend on it")
        source, tape = visits[0]
        features = _repeated(source, tape.upscale) if source.ndim == 4 else source
        if source.ndim != 4 or features.shape[2] < size[0] or features.shape[3] < size[1]:
            raise self._refusal(
                f"its input {tuple(source.shape)} is not a map of the output's size {size}"
            )
        window = _window_under_output(tape, source, size)
        return Encoding(window.of(features), _Recording(tape, source, window))

    def _refusal(self, reason: str) -> RebairError:
        return RebairError(
            f"Cannot split at '{self.layer}': {reason}; name the model's last layer."
        )


class LayerDecoder(Decoder):
    """Replays the recording on other features."""

    def __call__(self, model: nn.Module, features: Tensor, recording: _Recording) -> Tensor:
        tape, source, window = recording
        before = _repeated(source, tape.upscale)
        after = before.clone()
        window.of(after).copy_(features)
        if tape.upscale > 1:
            after = source + F.avg_pool2d(after - before, tape.upscale)
        return tape.replay(after)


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


def _find_layer(module: nn.Module, name: str) -> nn.Module:
    layers = dict(module.named_modules())
    if name not in layers:
        last = ", ".join([n for n, layer in layers.items() if not any(layer.children())][-3:])
        raise RebairError(f"The model has no layer '{name}' to split at; its last ones are {last}.")
    return layers[name]


def _repeated(source: Tensor, factor: int) -> Tensor:
    """Ahead of a pixel shuffle, one feature vector serves `factor` x `factor` output pixels."""
    return source if factor == 1 else F.interpolate(source, scale_factor=factor, mode="nearest")


@torch.no_grad()
def _window_under_output(tape: Tape, source: Tensor, size: Size) -> Region:
    """Which sides did the model pad? Spoil one pixel of the features and see where that shows."""
    top = left = 0
    factor, (height, width) = tape.upscale, size_of(source)
    if (height * factor, width * factor) != size:
        spoiled = source.clone()
        spoiled[:, :, height // 2, width // 2] = torch.nan
        y, x = (n // 2 * factor + (factor - 1) // 2 for n in (height, width))
        rows, columns = tape.replay(spoiled)[0, 0].isnan().nonzero(as_tuple=True)
        top = _offset(y, rows, size[0], height * factor)
        left = _offset(x, columns, size[1], width * factor)
    return Region(top, left, top + size[0], left + size[1])


def _offset(spoiled: int, shown: Tensor, length: int, padded_length: int) -> int:
    if not len(shown) or shown.min() == 0 or shown.max() >= length - 1:
        return 0  # The mark is cut off in a tiny image; most models pad only at the far side.
    return min(max(spoiled - int(shown.min() + shown.max()) // 2, 0), padded_length - length)
