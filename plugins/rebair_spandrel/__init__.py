"""Every image model that spandrel knows, with the image split."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rebair_sdk import Claim, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import BackboneSpec, Weights

_LOWEST = -100


def _from_weights(weights: Weights, **settings: Any) -> BackboneSpec | None:
    from rebair_spandrel.loading import from_weights

    return from_weights(weights, **settings)


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim:
    """Claim everything, so that spandrel, which is slow to import, is only the last resort."""
    return Claim(partial(_from_weights, weights), _LOWEST)


@hookimpl
def rebair_claim_module(model: Any) -> Claim | None:
    if not type(model).__module__.startswith(("spandrel.", "spandrel_extra_arches.")):
        return None
    from rebair_spandrel.loading import from_object

    return Claim(partial(from_object, model), _LOWEST)
