"""Learning a model's quirks by running it on small images."""

from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rebair_sdk.backbones.spec import BackboneSpec, Call
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.images import read_photo
from rebair_sdk.pixels import resize, with_channels
from rebair_sdk.samples import LEFT

_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64, 128)


def trial_image(channels: int, side: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(1, channels, side, side, generator=generator).to(device)


def trial_photo(channels: int, device: torch.device) -> Tensor:
    return with_channels(resize(read_photo(LEFT), (40, 56)), channels).to(device)


class _LargestTensor(TorchFunctionMode):
    bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.bytes = max(self.bytes, result.numel() * result.element_size())
        return result


@torch.no_grad()
def bytes_per_pixel(
    run: Call, spec: BackboneSpec, zoom: int, device: torch.device, side: int
) -> int:
    """The size of the largest tensor that the model makes, for each pixel of its input."""
    side = max(side, spec.min_size, spec.size_multiple)
    with _LargestTensor() as largest:
        run(spec.module, trial_image(spec.channels, side, device), (side * zoom, side * zoom))
    # The floor is for scripted modules, whose calls cannot be seen.
    return max(largest.bytes // side**2, 64 * zoom**2, 256)


@torch.no_grad()
def discover(spec: BackboneSpec, device: torch.device) -> BackboneSpec:
    """Fill in the scale, the channels and the size rules of a module that nobody has described."""
    failures: list[str] = []

    def scale_at(channels: int, side: int) -> int | None:
        try:
            output = spec.call(spec.module, trial_image(channels, side, device), (side, side))
        except Exception as error:  # Each model has its own way to reject an input.
            failures.append(first_line(error))
            return None
        if not isinstance(output, Tensor):
            failures.insert(0, f"it returns a {type(output).__name__}, not a tensor")
            return None
        scale = output.shape[-1] // side if output.ndim else 0
        if scale and output.shape == (1, channels, side * scale, side * scale):
            return scale
        failures.insert(0, f"it turns {(1, channels, side, side)} into {tuple(output.shape)}")
        return None

    for side, channels in product((64, 256), (3, 1)):
        if scale := scale_at(channels, side):
            break
    else:
        raise RebairError(
            f"{spec.architecture} does not work as a restoration model, from N x C x H x W to "
            f"the same or a whole multiple of that size: {failures[0]}."
        )
    multiple = next((m for m in _POWERS_OF_TWO if scale_at(channels, side + m) == scale), side)
    sides = (n for n in _POWERS_OF_TWO if multiple <= n < side)
    smallest = next((n for n in sides if scale_at(channels, n) == scale), side)
    return replace(spec, scale=scale, channels=channels, size_multiple=multiple, min_size=smallest)


@torch.no_grad()
def last_layer(spec: BackboneSpec, device: torch.device) -> str | None:
    """The name of the last layer with weights that runs, if that is its only run."""
    names: dict[nn.Module, str] = {
        layer: name
        for name, layer in spec.module.named_modules()
        if any(True for _ in layer.parameters(False))
    }
    order: list[str] = []
    hooks = [
        layer.register_forward_pre_hook(lambda m, _: order.append(names[m])) for layer in names
    ]
    side = max(spec.min_size, 32)
    side += -side % spec.size_multiple
    spec.call(spec.module, trial_image(spec.channels, side, device), (side, side))
    for hook in hooks:
        hook.remove()
    return order[-1] if order and order.count(order[-1]) == 1 else None
