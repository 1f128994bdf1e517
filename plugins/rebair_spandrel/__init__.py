"""Every image model that spandrel knows, with the image split."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rebair_sdk import Claim, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import BackboneSpec, Weights

_LOWEST = -100


@hookimpl
def rebair_claim_weights(weights: Weights) -> Claim:
    """Claim everything, so that spandrel, which is slow to import, is only the last resort."""

    def load() -> BackboneSpec:
        from rebair_spandrel.loading import from_weights

        return from_weights(weights)

    return Claim(load, _LOWEST)


@hookimpl
def rebair_claim_module(model: Any) -> Claim | None:
    if not type(model).__module__.startswith(("spandrel.", "spandrel_extra_arches.")):
        return None
    from rebair_spandrel.loading import from_object

    return Claim(lambda: from_object(model), _LOWEST)
