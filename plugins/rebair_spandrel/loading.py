"""From spandrel's descriptors to ours: its size rules and calls, without its clamp."""

from dataclasses import replace
from typing import Any

import spandrel
import torch
from torch import Tensor, nn

from rebair_sdk import BackboneSpec, Precision, RebairError, Size, Weights


def from_weights(weights: Weights) -> BackboneSpec:
    # Never the file itself: spandrel's loader runs TorchScript.
    try:
        return _from_descriptor(spandrel.MAIN_REGISTRY.load(weights))
    except spandrel.UnsupportedModelError:
        raise RebairError(
            "no installed plugin knows its architecture, so build the model yourself and pass it "
            "to wrap(), or install a plugin for it."
        ) from None


def from_object(model: Any) -> BackboneSpec:
    if not isinstance(model, nn.Module):
        return _from_descriptor(model)
    # A bare module does not say how it is called; a descriptor made from its weights does.
    try:
        with torch.random.fork_rng(devices=[]):
            descriptor = spandrel.MAIN_REGISTRY.load(model.state_dict())
    except (spandrel.UnsupportedModelError, RuntimeError):
        descriptor = None
    if descriptor is None or type(descriptor.model) is not type(model):
        return BackboneSpec(model, type(model).__name__)
    return replace(_from_descriptor(descriptor), module=model)


def _from_descriptor(descriptor: Any) -> BackboneSpec:
    name = descriptor.architecture.name
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise RebairError(
            f"{name} fills in masked areas, and only restoration models are supported."
        )
    channels = descriptor.input_channels
    if channels != descriptor.output_channels or channels not in (1, 3):
        raise RebairError(
            f"this {name} turns {channels} channels into {descriptor.output_channels}, "
            "and only grey and RGB models are supported."
        )
    call_one = descriptor._call_fn

    def call(module: nn.Module, image: Tensor, size: Size) -> Tensor:
        # One image at a time: some calls, DRUNet's for one, assume so.
        return torch.cat([call_one(module, one) for one in image.split(1)])

    safe: dict[Precision, bool] = {
        "fp32": True,
        "bf16": descriptor.supports_bfloat16,
        "fp16": descriptor.supports_half,
    }
    rules = descriptor.size_requirements
    return BackboneSpec(
        descriptor.model,
        name,
        scale=descriptor.scale,
        channels=channels,
        size_multiple=rules.multiple_of,
        min_size=rules.minimum,
        square=rules.square,
        call=call,
        precisions=tuple(precision for precision in safe if safe[precision]),
        tileable=descriptor.tiling is spandrel.ModelTiling.SUPPORTED,
    )
