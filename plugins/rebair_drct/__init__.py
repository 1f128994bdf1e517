"""DRCT (Hsu et al., 2024), with a feature split."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import rebair_sdk
from rebair_sdk import Claim, Split, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_KEYS = {"layers.0.swin1.attn.qkv.weight", "layers.0.adjust5.weight", "conv_last.weight"}


def _from_module(model: Any, padding: Any = "reflect") -> rebair_sdk.BackboneSpec:
    from rebair_drct.split import DrctDecoder, DrctEncoder

    return rebair_sdk.BackboneSpec(
        model,
        "DRCT",
        scale=model.upscale,
        channels=model.conv_first.in_channels,
        size_multiple=model.layers[0].swin1.window_size,
        padding=padding,
        pixel_range=(0, 1),
        split=Split(DrctEncoder(), DrctDecoder()),
        feature_unit=model.img_range,
        precisions=("fp32", "bf16"),
        tileable=True,
    )


def _from_weights(weights: Weights, **settings: Any) -> rebair_sdk.BackboneSpec:
    loaded = rebair_sdk.describe(weights, "spandrel", **settings)
    return replace(_from_module(loaded.module, loaded.padding), alternatives=loaded.alternatives)


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    return Claim(partial(_from_weights, weights), BUILT_IN) if weights.keys() >= _KEYS else None


@hookimpl
def rebair_claim_module(model: Any, weights: Weights) -> Claim | None:
    known = weights.keys() >= _KEYS and hasattr(model, "upscale") and hasattr(model, "img_range")
    return Claim(partial(_from_module, model), BUILT_IN) if known else None
