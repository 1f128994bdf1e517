"""Restormer (Zamir et al., 2022), with a feature split. Files need the extra `restormer`."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import rebair_sdk
from rebair_sdk import Offer, RebairError, Split, hookimpl
from rebair_sdk.registry import BUILT_IN, claim_by_keys

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_RELEASE = "https://github.com/swz30/Restormer/releases/download/v1.0/"
_LICENCE = "Academic Public License (non-commercial)"
_PUBLISHED = {
    "denoise": ("removes noise", "gaussian_color_denoising_blind.pth"),
    "noise25": ("removes noise of sigma 25", "gaussian_color_denoising_sigma25.pth"),
    "noise50": ("removes noise of sigma 50", "gaussian_color_denoising_sigma50.pth"),
    "deblur": ("removes motion blur", "motion_deblurring.pth"),
}
_KEYS = {
    "patch_embed.proj.weight",
    "encoder_level1.0.attn.qkv_dwconv.weight",
    "refinement.0.ffn.project_out.weight",
    "output.weight",
}


def _from_module(model: Any) -> rebair_sdk.BackboneSpec:
    from rebair_restormer.split import RestormerDecoder, RestormerEncoder

    return rebair_sdk.BackboneSpec(
        model,
        "Restormer",
        scale=1,
        channels=model.patch_embed.proj.in_channels,
        size_multiple=8,
        pixel_range=(0, 1),
        split=Split(RestormerEncoder(), RestormerDecoder()),
        precisions=("fp32", "bf16"),
    )


def _require_extra() -> None:
    if not find_spec("spandrel_extra_arches"):
        raise RebairError(
            "The Restormer code has a non-commercial licence, so it comes only with the extra "
            "`restormer`: run `pip install spandrel_extra_arches`."
        )


def _from_weights(weights: Weights) -> rebair_sdk.BackboneSpec:
    _require_extra()
    return _from_module(rebair_sdk.describe(weights, "spandrel").module)


def _url(file: str) -> str:
    _require_extra()  # Before the download, not after it.
    return _RELEASE + file


rebair_claim_weights, rebair_claim_module = claim_by_keys(
    _KEYS, _from_weights, _from_module, BUILT_IN
)


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(f"restormer-{name}", f"{summary}; downloads", partial(_url, file), _LICENCE)
        for name, (summary, file) in _PUBLISHED.items()
    ]
