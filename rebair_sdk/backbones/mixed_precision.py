"""Which number type a frozen model computes in. Its last layer always stays in float32."""

from dataclasses import replace

import torch
from torch import nn

from rebair_sdk.backbones.frozen import FrozenModel
from rebair_sdk.backbones.spec import Split
from rebair_sdk.backbones.trial import TRIAL_SIDE, trial_image, trial_photo
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.utils.devices import Precision, fast_precisions

_PHOTO_SIZE = (40, 56)
_ALLOWED_LOSS_DB = 0.02
_BEST_PSNR, _BEST_PSNR_FROM_X3 = 40, 37
"""About the best that restored photos reach. The better a result, the more rounding costs it."""


def in_precision(model: FrozenModel, precision: Precision) -> FrozenModel:
    """In `precision` if the plugin calls that safe, and otherwise in float32."""
    exact, split = replace(model, precision="fp32", last_layer=None), model.spec.split
    if precision == "fp32" or precision not in model.spec.precisions:
        return exact
    if isinstance(split, Split):
        return replace(exact, precision=precision)
    last_layer = split or _last_layer(exact)
    return replace(exact, precision=precision, last_layer=last_layer) if last_layer else exact


@torch.no_grad()
def in_fastest_precision(model: FrozenModel) -> FrozenModel:
    """In the first fast type that changes next to nothing on a trial photo."""
    exact = in_precision(model, "fp32")
    candidates = [p for p in fast_precisions(model.device) if p in model.spec.precisions]
    if not candidates:
        return exact
    height, width = (min(n, model.spec.max_size or n) for n in _PHOTO_SIZE)
    photo = trial_photo(model.spec.channels, (height, width), model.device)
    size = model.output_size(photo)
    due, best_psnr = exact(photo, size), _BEST_PSNR if model.scale < 3 else _BEST_PSNR_FROM_X3
    allowed = (10 ** (_ALLOWED_LOSS_DB / 10) - 1) * 10 ** (-best_psnr / 10)
    for precision in candidates:
        fast = in_precision(exact, precision)
        if to_grey(fast(photo, size) - due).square().mean() < allowed:
            return fast
    return exact


@torch.no_grad()
def _last_layer(model: FrozenModel) -> str | None:
    """The name of the last layer with weights that runs, if that is its only run."""
    names: dict[nn.Module, str] = {
        layer: name
        for name, layer in model.spec.module.named_modules()
        if any(True for _ in layer.parameters(False))
    }
    order: list[str] = []
    hooks = [
        layer.register_forward_pre_hook(lambda m, _: order.append(names[m])) for layer in names
    ]
    try:
        image = trial_image(model.spec.channels, TRIAL_SIDE, model.device)
        model(image, model.output_size(image))
    finally:
        for hook in hooks:
            hook.remove()
    return order[-1] if order and order.count(order[-1]) == 1 else None
