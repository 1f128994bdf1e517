"""Finding the scale, the channels and the size rules of a module that nobody has described."""

from dataclasses import replace
from functools import cache
from itertools import product

import torch

from rebair_sdk.backbones.calling import picture_in
from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.backbones.trial import trial_image
from rebair_sdk.errors import RebairError, first_line

_SIDES = (64, 48, 56, 60, 32, 96, 128, 224, 256, 384, 512)
"""Between them, multiples of the usual windows and strides, and the usual fixed sizes."""


@torch.no_grad()
def discover(spec: BackboneSpec, device: torch.device) -> BackboneSpec:
    failures: list[str] = []

    @cache
    def scale_at(channels: int, height: int, width: int) -> int | None:
        image = trial_image(channels, (height, width), device)
        try:
            output = spec.call(spec.module, image, (height, width))
        except Exception as error:  # Each model has its own way to reject an input.
            failures.append(first_line(error))
            return None
        try:
            output = picture_in(output)
        except RebairError:
            if height < min(_SIDES):
                return None  # In a tiny image, the levels of a pyramid are of one size.
            raise
        scale = output.shape[-1] // width if output.ndim else 0
        if scale and output.shape == (1, channels, height * scale, width * scale):
            return scale
        failures.insert(0, f"it turns {tuple(image.shape)} into {tuple(output.shape)}")
        return None

    def rules_from(side: int, channels: int) -> BackboneSpec | None:
        if not (scale := scale_at(channels, side, side)):
            return None
        found = replace(spec, scale=scale, channels=channels)
        steps = (step for step in range(1, side + 1) if side % step == 0)
        multiple = next((m for m in steps if scale_at(channels, side + m, side + m) == scale), None)
        if multiple is None:
            if scale_at(channels, 2 * side, 2 * side):
                return None  # It pads and does not crop, so this was not its scale.
            return replace(found, min_size=side, max_size=side, tileable=True)
        smaller = (multiple << n for n in range(side.bit_length()) if multiple << n < side)
        return replace(
            found,
            size_multiple=multiple,
            min_size=next((n for n in smaller if scale_at(channels, n, n) == scale), side),
            square=scale_at(channels, side, side + multiple) != scale,
        )

    for side, channels in product(_SIDES, (3, 1)):
        if found := rules_from(side, channels):
            return found
    raise RebairError(
        f"{spec.architecture} does not work as a restoration model, from N x C x H x W to the "
        f"same or a whole multiple of that size ({failures[0]}): if it has to be called in "
        "another way, wrap a BackboneSpec with call=."
    )
