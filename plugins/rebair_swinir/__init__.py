"""SwinIR (Liang et al., 2021), with a feature split except in its lightweight form."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import rebair_sdk
from rebair_sdk import Claim, Offer, Split, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_RELEASE = "https://github.com/JingyunLiang/SwinIR/releases/download/v0.0/"
_PUBLISHED = {
    "classical-x4": ("enlarges x4", "001_classicalSR_DF2K_s64w8_SwinIR-M_x4.pth"),
    "lightweight-x4": ("enlarges x4", "002_lightweightSR_DIV2K_s64w8_SwinIR-S_x4.pth"),
    "real-x4": ("enlarges real photos x4", "003_realSR_BSRGAN_DFO_s64w8_SwinIR-M_x4_GAN.pth"),
    "noise25": ("removes noise of sigma 25", "005_colorDN_DFWB_s128w8_SwinIR-M_noise25.pth"),
    "jpeg10": ("repairs JPEG of quality 10", "006_colorCAR_DFWB_s126w7_SwinIR-M_jpeg10.pth"),
}
# HAT and Swin2SR each lack one of these.
_ATTENTION = "layers.0.residual_group.blocks.0.attn."
_KEYS = {_ATTENTION + "relative_position_index", _ATTENTION + "relative_position_bias_table"}


def _from_module(model: Any, padding: Any = "reflect") -> rebair_sdk.BackboneSpec:
    from rebair_swinir.split import SwinIRDecoder, SwinIREncoder

    unshuffle = getattr(model, "start_unshuffle", 1)
    return rebair_sdk.BackboneSpec(
        model,
        "SwinIR",
        scale=model.upscale // unshuffle,
        channels=model.conv_first.in_channels // unshuffle**2,
        size_multiple=model.layers[0].residual_group.blocks[0].window_size * unshuffle,
        padding=padding,
        pixel_range=(0, 1),
        split=Split(SwinIREncoder(), SwinIRDecoder()) if hasattr(model, "conv_last") else None,
        feature_unit=model.img_range,
        precisions=("fp32", "bf16"),
    )


def _from_weights(weights: Weights, **settings: Any) -> rebair_sdk.BackboneSpec:
    loaded = rebair_sdk.describe(weights, "spandrel", **settings)
    if loaded.architecture != "SwinIR":
        return loaded
    return replace(_from_module(loaded.module, loaded.padding), alternatives=loaded.alternatives)


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    return Claim(partial(_from_weights, weights), BUILT_IN) if weights.keys() >= _KEYS else None


@hookimpl
def rebair_claim_module(model: Any, weights: Weights) -> Claim | None:
    known = weights.keys() >= _KEYS and hasattr(model, "upscale") and hasattr(model, "img_range")
    return Claim(partial(_from_module, model), BUILT_IN) if known else None


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(f"swinir-{name}", f"{summary}; downloads", partial(str, _RELEASE + file))
        for name, (summary, file) in _PUBLISHED.items()
    ]
