"""Two small shipped models that do not enlarge: a blind denoiser and a JPEG repairer."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import rebair_sdk
from rebair_sdk import Claim, Offer, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_WEIGHTS = Path(__file__).parent / "weights"
_SHIPPED = {"tiny-denoise": "removes noise", "tiny-jpeg": "repairs JPEG"}
_KEYS = {"way_in.0.weight", "depths.0.weight", "way_out.0.conv1.weight", "correction.weight"}


def _from_weights(weights: Weights) -> rebair_sdk.BackboneSpec:
    from rebair_unet.network import SIZE_MULTIPLE, TinyUnet

    model = TinyUnet()
    model.load_state_dict(weights)
    return rebair_sdk.BackboneSpec(
        model,
        "TinyUnet",
        scale=1,
        pixel_range=(0, 1),
        size_multiple=SIZE_MULTIPLE,
        precisions=("fp32", "bf16"),
        tileable=True,
    )


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    return Claim(partial(_from_weights, weights), BUILT_IN) if weights.keys() >= _KEYS else None


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(name, f"{summary}; shipped", partial(str, _WEIGHTS / f"{name}.safetensors"))
        for name, summary in _SHIPPED.items()
    ]
