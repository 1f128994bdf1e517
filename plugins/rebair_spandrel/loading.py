"""From spandrel's descriptors to ours: its size rules and calls, without its clamp."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import spandrel
import torch
from torch import Tensor, nn

from rebair_sdk import BackboneSpec, Precision, RebairError, Size, Weights, describe


def from_weights(weights: Weights, **settings: Any) -> BackboneSpec:
    """The settings are `padding`, and `img_range` and `mean` for the models that have them."""
    descriptor = _detect(weights)
    if descriptor is None:
        raise RebairError(
            "No installed plugin knows its architecture, so build the model yourself and pass it "
            "to wrap(), or install a plugin for it."
        )
    spec = replace(_from_descriptor(descriptor), padding=settings.pop("padding", "reflect"))
    for name, value in settings.items():
        if name not in ("img_range", "mean") or not hasattr(spec.module, name):
            raise RebairError(f"This {spec.architecture} has no setting '{name}'.")
        value = torch.tensor(value).float().view(1, -1, 1, 1) if name == "mean" else float(value)
        setattr(spec.module, name, value)
    return spec


def from_object(model: Any, **settings: Any) -> BackboneSpec:
    if not isinstance(model, nn.Module):
        # A plugin that knows the architecture can do better than the image split.
        known = describe(model.model, **settings)
        return known if known.split else replace(_from_descriptor(model), padding=known.padding)
    # A bare module does not say how it is called; a descriptor made from its weights does.
    try:
        descriptor = _detect(model.state_dict())
    except RuntimeError:
        descriptor = None
    spec = BackboneSpec(model, type(model).__name__)
    if descriptor is not None and type(descriptor.model) is type(model):
        spec = replace(_from_descriptor(descriptor), module=model)
    if unknown := settings.keys() - {"padding"}:
        raise RebairError(f"A live module has no setting '{min(unknown)}'.")
    return replace(spec, **settings)


def _detect(weights: Weights) -> Any:
    """Never given the file itself: spandrel's loader runs TorchScript."""
    with suppress(spandrel.UnsupportedModelError):
        return spandrel.MAIN_REGISTRY.load(weights)
    with suppress(spandrel.UnsupportedModelError, ImportError):
        from spandrel_extra_arches import EXTRA_REGISTRY

        return EXTRA_REGISTRY.load(weights)
    return None


def _from_descriptor(descriptor: Any) -> BackboneSpec:
    name = descriptor.architecture.name
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise RebairError(
            f"This {name} fills in masked areas, and only restoration models are supported."
        )
    channels = descriptor.input_channels
    if channels != descriptor.output_channels or channels not in (1, 3):
        raise RebairError(
            f"This {name} turns {channels} channels into {descriptor.output_channels}, "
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
