"""From spandrel's descriptors to ours: its size rules and calls, without its clamp."""

from dataclasses import replace
from typing import Any

import spandrel
import torch
from torch import nn

from rebair_sdk import BackboneSpec, RebairError, describe
from rebair_sdk.plugin import Precision, Weights
from rebair_spandrel.calls import SpandrelCall
from rebair_spandrel.detection import detect

_FIXED_SIDES = {"GFPGAN": 512, "CodeFormer": 512}
"""spandrel's size rules cannot say that these face models take one size only."""


def from_weights(weights: Weights, **settings: Any) -> BackboneSpec | None:
    """The settings are `padding`, and `img_range` and `mean` for the models that have them."""
    descriptor = detect(weights)
    if descriptor is None:
        return None
    spec = replace(_from_descriptor(descriptor), padding=settings.pop("padding", "reflect"))
    for name, value in settings.items():
        if name not in ("img_range", "mean") or not hasattr(spec.module, name):
            raise RebairError(f"This {spec.architecture} has no setting '{name}'.")
        value = torch.tensor(value).float().view(1, -1, 1, 1) if name == "mean" else float(value)
        setattr(spec.module, name, value)
    guessed = None if "img_range" in settings else getattr(spec.module, "img_range", None)
    if guessed is None:
        return spec
    return replace(spec, alternatives=[{"img_range": 255.0 if guessed == 1 else 1.0}])


def from_object(model: Any, **settings: Any) -> BackboneSpec:
    if not isinstance(model, nn.Module):
        # A plugin that knows the architecture can do better than the image split.
        known = describe(model.model, **settings)
        return known if known.split else replace(_from_descriptor(model), padding=known.padding)
    # A bare module does not say how it is called; a descriptor made from its weights does.
    try:
        descriptor = detect(model.state_dict())
    except RuntimeError:
        descriptor = None
    spec = BackboneSpec(model, type(model).__name__)
    if descriptor is not None and type(descriptor.model) is type(model):
        spec = replace(_from_descriptor(descriptor), module=model)
    if unknown := settings.keys() - {"padding"}:
        raise RebairError(f"A live module has no setting '{min(unknown)}'.")
    return replace(spec, **settings)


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
    safe: dict[Precision, bool] = {
        "fp32": True,
        "bf16": descriptor.supports_bfloat16,
        "fp16": descriptor.supports_half,
    }
    rules, fixed_side = descriptor.size_requirements, _FIXED_SIDES.get(descriptor.architecture.id)
    return BackboneSpec(
        descriptor.model,
        name,
        scale=descriptor.scale,
        channels=channels,
        size_multiple=rules.multiple_of,
        min_size=rules.minimum,
        square=rules.square,
        max_size=fixed_side,
        pixel_range=(0, 1),
        call=SpandrelCall(descriptor),
        precisions=tuple(precision for precision in safe if safe[precision]),
        tileable=descriptor.tiling is spandrel.ModelTiling.SUPPORTED and not fixed_side,
    )
