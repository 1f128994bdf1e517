"""Reading EDSR's architecture from its weights, under the original names or BasicSR's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from torch import nn

from rebair_edsr.network import DIV2K_MEAN, EDSR
from rebair_edsr.split import EdsrDecoder, EdsrEncoder, OriginalEdsrDecoder, OriginalEdsrEncoder
from rebair_sdk import BackboneSpec, RebairError, Split
from rebair_sdk.plugin import Weights

_ORIGINAL_NAMES = {
    r"head\.0": "conv_first",
    r"body\.(\d+)\.body\.0": r"body.\1.conv1",
    r"body\.(\d+)\.body\.2": r"body.\1.conv2",
    r"body\.\d+": "conv_after_body",
    r"tail\.0\.(\d+)": r"upsample.\1",
    r"tail\.1": "conv_last",
}
_ALIAS = "upsampler."
"""SRTTA's EDSR lists `tail.0` again under this name."""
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
        if layer not in ("sub_mean", "add_mean") and not key.startswith(_ALIAS):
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
    given = {"res_scale": res_scale, "img_range": img_range, "mean": mean}
    renamed = _renamed(weights)
    channels, colours = renamed["conv_first.weight"].shape[:2]
    if res_scale is None:
        res_scale = 0.1 if channels >= 256 else 1.0
    img_range = img_range or _original_range(weights) or 255.0
    if mean is None:
        shift = weights.get("add_mean.bias")
        mean = DIV2K_MEAN if shift is None else (shift / img_range).tolist()
    if len(mean) != colours:
        raise RebairError(f"This EDSR needs the setting `mean`, with {colours} values.")
    blocks = sum(key.endswith("conv1.weight") for key in renamed)
    model = EDSR(_scale(renamed), channels, blocks, float(res_scale), float(img_range), tuple(mean))
    model.load_state_dict(renamed)
    used = {"res_scale": res_scale, "img_range": img_range, "mean": mean}
    # super-image's files keep the shifts of 0..255 and work in 0..1. Scaled up, such a model only
    # loses its biases and still restores, whereas a true 0..255 model fails when scaled down.
    may_be_unshifted = (
        _original_range(weights) == 255 and given["img_range"] is given["mean"] is None
    )
    return replace(
        from_module(model),
        alternatives=_alternatives(given, used, colours),
        preferred={"img_range": 1.0, "mean": (0.0,) * colours} if may_be_unshifted else None,
    )


def from_module(model: nn.Module, mean_shift: bool = True) -> BackboneSpec:
    """`mean_shift` says whether a module with the original names runs its mean shifts."""
    weights = model.state_dict()
    renamed, units = _renamed(weights), _original_range(weights) if mean_shift else None
    spec = BackboneSpec(
        model,
        "EDSR",
        scale=_scale(renamed),
        channels=len(renamed["conv_last.weight"]),
        precisions=("fp32", "bf16"),
        tileable=True,
    )
    if "conv_last.weight" in weights:
        return replace(
            spec,
            split=Split(EdsrEncoder(), EdsrDecoder()),
            pixel_range=(0, 1) if hasattr(model, "img_range") else None,
            feature_unit=getattr(model, "img_range", 1.0),
        )
    return replace(
        spec,
        split=Split(OriginalEdsrEncoder(bool(units)), OriginalEdsrDecoder(bool(units))),
        pixel_range=(0, units) if units else None,
        feature_unit=units or 1.0,
        adaptable=("head.", "body.", "tail."),  # The mean shifts are constants.
        alternatives=[{"mean_shift": False}] if units else (),
    )


def _alternatives(
    given: dict[str, Any], used: dict[str, Any], colours: int
) -> list[dict[str, Any]]:
    """The other usual values of the settings that the user has not given."""
    inputs = [(255.0, used["mean"]), (1.0, used["mean"]), (1.0, (0.0,) * colours)]
    found: list[dict[str, Any]] = []
    for res_scale, (img_range, mean) in product((1.0, 0.1), inputs):
        values = {"res_scale": res_scale, "img_range": img_range, "mean": mean}
        free = {name: value for name, value in values.items() if given[name] is None}
        if {**used, **free} != used and free not in found:
            found.append(free)
    return found


def _original_range(weights: Weights) -> float | None:
    """The original module takes and gives pixels in the units of its mean shift."""
    if "add_mean.bias" not in weights:
        return None
    return 1.0 if 0 < weights["add_mean.bias"].max() <= 1 else 255.0


def _scale(weights: Weights) -> int:
    steps = (w for key, w in weights.items() if re.fullmatch(r"upsample\.\d+\.weight", key))
    return math.isqrt(math.prod(w.shape[0] // w.shape[1] for w in steps))
