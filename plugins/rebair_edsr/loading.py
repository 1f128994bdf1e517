"""Reading EDSR's architecture from its weights, under the original names or BasicSR's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from rebair_edsr.network import DIV2K_MEAN, EDSR
from rebair_sdk import BackboneSpec, RebairError, Weights

_ORIGINAL_NAMES = {
    r"head\.0": "conv_first",
    r"body\.(\d+)\.body\.0": r"body.\1.conv1",
    r"body\.(\d+)\.body\.2": r"body.\1.conv2",
    r"body\.\d+": "conv_after_body",
    r"tail\.0\.(\d+)": r"upsample.\1",
    r"tail\.1": "conv_last",
}
_LAYERS = {
    "conv_first",
    "body.#.conv1",
    "body.#.conv2",
    "conv_after_body",
    "upsample.#",
    "conv_last",
}


def _renamed(weights: Weights) -> Weights:
    """BasicSR's names. The mean shifts, which it keeps out of its files, are left out."""
    renamed = {}
    for key, weight in weights.items():
        layer, _, kind = key.rpartition(".")
        for pattern, name in _ORIGINAL_NAMES.items():
            layer = re.sub(f"^{pattern}$", name, layer)
        if layer not in ("sub_mean", "add_mean"):
            renamed[f"{layer}.{kind}"] = weight
    return renamed


def is_edsr(weights: Weights) -> bool:
    if not {"conv_last.weight", "tail.1.weight"} & weights.keys():
        return False
    layers = {key.rpartition(".")[0] for key in _renamed(weights)}
    return {re.sub(r"\.\d+", ".#", layer) for layer in layers} == _LAYERS


def from_weights(
    weights: Weights,
    res_scale: float | None = None,
    img_range: float | None = None,
    mean: Sequence[float] | None = None,
) -> BackboneSpec:
    """`res_scale` is in no file: the published models use 0.1 with 256 channels, and else 1."""
    img_range = img_range or _original_range(weights) or 255.0
    if mean is None:
        shift = weights.get("add_mean.bias")
        mean = DIV2K_MEAN if shift is None else (shift / img_range).tolist()
    weights = _renamed(weights)
    channels, colours = weights["conv_first.weight"].shape[:2]
    if len(mean) != colours:
        raise RebairError(f"This EDSR needs the setting `mean`, with {colours} values.")
    blocks = sum(key.endswith("conv1.weight") for key in weights)
    if res_scale is None:
        res_scale = 0.1 if channels >= 256 else 1.0
    model = EDSR(_scale(weights), channels, blocks, float(res_scale), float(img_range), tuple(mean))
    model.load_state_dict(weights)
    return from_module(model)


def from_module(model: nn.Module) -> BackboneSpec:
    weights = model.state_dict()
    renamed, units = _renamed(weights), _original_range(weights)
    spec = BackboneSpec(
        model,
        "EDSR",
        scale=_scale(renamed),
        channels=len(renamed["conv_last.weight"]),
        split="conv_last" if "conv_last.weight" in weights else "tail.1",
        feature_unit=units or getattr(model, "img_range", 1.0),
        precisions=("fp32", "bf16"),
        tileable=True,
        # All but the original's mean shifts, which are constants.
        adaptable=("conv_", "body.", "upsample", "head.", "tail."),
    )
    if units:
        return replace(spec, call=lambda module, image, size: module(image * units) / units)
    return spec


def _original_range(weights: Weights) -> float | None:
    """The original module takes and gives pixels in the units of its mean shift."""
    if "add_mean.bias" not in weights:
        return None
    return 1.0 if 0 < weights["add_mean.bias"].max() <= 1 else 255.0


def _scale(weights: Weights) -> int:
    steps = (w for key, w in weights.items() if re.fullmatch(r"upsample\.\d+\.weight", key))
    return math.isqrt(math.prod(w.shape[0] // w.shape[1] for w in steps))
