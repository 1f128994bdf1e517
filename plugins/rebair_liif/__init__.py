"""LIIF (Chen et al., 2021), which enlarges by any factor, with a feature split."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from rebair_sdk import Claim, Offer, hookimpl
from rebair_sdk.registry import BUILT_IN

if TYPE_CHECKING:
    from rebair_sdk.plugin import Weights

_PUBLISHED = {
    "liif-edsr-baseline": "https://www.dropbox.com/s/6f402wcn4v83w2v/edsr-baseline-liif.pth?dl=1",
    "liif-rdn": "https://www.dropbox.com/s/mzha6ll9kb9bwy0/rdn-liif.pth?dl=1",
}
_ENCODERS = {"encoder.head.0.weight", "encoder.SFENet1.weight"}


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim | None:
    if "imnet.layers.0.weight" not in weights or not _ENCODERS & weights.keys():
        return None
    from rebair_liif.loading import from_weights

    return Claim(partial(from_weights, weights), BUILT_IN)


@hookimpl
def rebair_claim_module(weights: Weights) -> Claim | None:
    """The authors' module wants coordinates, not a size, so ours is built from its weights."""
    return rebair_claim_weights(weights)


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(name, "enlarges by any factor; downloads", partial(str, url), "BSD-3-Clause")
        for name, url in _PUBLISHED.items()
    ]
