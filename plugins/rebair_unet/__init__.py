"""Shipped U-Nets: the default backbone, and two small ones that do not enlarge."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rebair_sdk
from rebair_sdk import Claim, Offer, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from torch import nn

    from rebair_sdk.plugin import Weights

_WEIGHTS = Path(__file__).parent / "weights"
_SHIPPED = {
    "blind": "the default: any scale, noise, JPEG and shake",
    "tiny-denoise": "removes noise",
    "tiny-jpeg": "repairs JPEG",
}
_TINY_KEYS = {"way_in.0.weight", "depths.0.weight", "way_out.0.conv1.weight", "correction.weight"}
_BLIND_KEYS = {"read.weight", "body.deeper.deeper.deeper.before.0.first.weight", "write.weight"}


def _spec(model: nn.Module, weights: Weights, **traits: Any) -> rebair_sdk.BackboneSpec:
    model.load_state_dict(weights)
    return rebair_sdk.BackboneSpec(
        model,
        type(model).__name__,
        pixel_range=(0, 1),
        precisions=("fp32", "bf16"),
        tileable=True,
        **traits,
    )


def _tiny(weights: Weights) -> rebair_sdk.BackboneSpec:
    from rebair_unet.tiny import SIZE_MULTIPLE, TinyUnet

    return _spec(TinyUnet(), weights, scale=1, size_multiple=SIZE_MULTIPLE)


def _blind(weights: Weights) -> rebair_sdk.BackboneSpec:
    from rebair_unet.blind import BlindUnet

    return _spec(BlindUnet(), weights, scale=4, any_scale=True, call=BlindUnet.__call__)


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    for keys, build in ((_TINY_KEYS, _tiny), (_BLIND_KEYS, _blind)):
        if weights.keys() >= keys:
            return Claim(partial(build, weights), BUILT_IN)
    return None


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(name, f"{summary}; shipped", partial(str, _WEIGHTS / f"{name}.safetensors"))
        for name, summary in _SHIPPED.items()
    ]
