"""EDSR, with a feature split, and the two small models that ship with the package."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rebair_sdk import Claim, Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Weights

_WEIGHTS = Path(__file__).parent / "weights"


@hookimpl
def rebair_backbones() -> list[Offer[Path]]:
    return [
        Offer(
            f"tiny-edsr-x{scale}",
            f"enlarges x{scale}; shipped",
            partial(_WEIGHTS.joinpath, f"tiny-edsr-x{scale}.safetensors"),
        )
        for scale in (4, 2)
    ]


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    from rebair_edsr.loading import from_weights, is_edsr

    return Claim(partial(from_weights, weights)) if is_edsr(weights) else None


@hookimpl
def rebair_claim_module(model: Any) -> Claim | None:
    from rebair_edsr.loading import from_module, is_edsr_module

    return Claim(partial(from_module, model)) if is_edsr_module(model) else None
