"""EDSR (Lim et al., 2017), with a feature split, and three small models that ship with it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rebair_sdk import Claim, Offer, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_WEIGHTS = Path(__file__).parent / "weights"
_SHIPPED = {
    "tiny-edsr-x4": "enlarges x4",
    "tiny-edsr-x2": "enlarges x2",
    "tiny-real-x4": "enlarges x4 despite blur, noise and JPEG",
}
_SITE = "https://cv.snu.ac.kr/research/EDSR/models/"
_PUBLISHED = {
    "edsr-baseline-x2": "edsr_baseline_x2-1bc95232.pt",
    "edsr-baseline-x4": "edsr_baseline_x4-6b446fab.pt",
    "edsr-x4": "edsr_x4-4f62e9ef.pt",
}


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    shipped = [
        Offer(name, f"{summary}; shipped", partial(str, _WEIGHTS / f"{name}.safetensors"))
        for name, summary in _SHIPPED.items()
    ]
    return shipped + [
        Offer(name, f"enlarges {name[-2:]}; downloads", partial(str, _SITE + file), "MIT")
        for name, file in _PUBLISHED.items()
    ]


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    from rebair_edsr.loading import from_weights, is_edsr

    return Claim(partial(from_weights, weights), BUILT_IN) if is_edsr(weights) else None


@hookimpl
def rebair_claim_module(model: Any, weights: Weights) -> Claim | None:
    from rebair_edsr.loading import from_module, is_edsr

    return Claim(partial(from_module, model), BUILT_IN) if is_edsr(weights) else None
