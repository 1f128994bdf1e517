"""Reading EDSR's architecture from its weights, under the original names or BasicSR's."""

import math
import re
from typing import Any

from torch import nn

from rebair_edsr.network import DIV2K_MEAN, EDSR
from rebair_sdk import BackboneSpec, Weights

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


def is_edsr_module(model: Any) -> bool:
    """Only with BasicSR's names: the original module works in 0..255, which ours does not say."""
    weights = model.state_dict() if isinstance(model, nn.Module) else {}
    return "conv_last.weight" in weights and is_edsr(weights)


def from_weights(
    weights: Weights, res_scale: float | None = None, img_range: float = 255.0
) -> BackboneSpec:
    """`res_scale` is in no file: the published models use 0.1 with 256 channels, and else 1."""
    shift = weights.get("add_mean.bias")
    mean = DIV2K_MEAN if shift is None else tuple((shift / img_range).tolist())
    weights = _renamed(weights)
    channels = len(weights["conv_first.weight"])
    blocks = sum(key.endswith("conv1.weight") for key in weights)
    if res_scale is None:
        res_scale = 0.1 if channels >= 256 else 1.0
    model = EDSR(_scale(weights), channels, blocks, res_scale, img_range, mean)
    model.load_state_dict(weights)
    return from_module(model)


def from_module(model: nn.Module) -> BackboneSpec:
    weights = model.state_dict()
    return BackboneSpec(
        model,
        "EDSR",
        scale=_scale(weights),
        channels=len(weights["conv_last.weight"]),
        split="conv_last",
        feature_unit=getattr(model, "img_range", 1.0),
        precisions=("fp32", "bf16"),
        tileable=True,
    )


def _scale(weights: Weights) -> int:
    steps = (w for key, w in weights.items() if re.fullmatch(r"upsample\.\d+\.weight", key))
    return math.isqrt(math.prod(w.shape[0] // w.shape[1] for w in steps))
