"""Every image model that spandrel knows, with the image split, and names for Real-ESRGAN's."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rebair_sdk import Claim, Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import BackboneSpec
    from rebair_sdk.plugin import Weights

_LOWEST = -100
_RELEASES = "https://github.com/xinntao/Real-ESRGAN/releases/download/"
_REAL_ESRGAN = {
    "real-esrgan-x4": ("enlarges real photos x4", "v0.1.0/RealESRGAN_x4plus.pth"),
    "real-esrgan-x2": ("enlarges real photos x2", "v0.2.1/RealESRGAN_x2plus.pth"),
    "real-esrnet-x4": ("enlarges real photos x4, smoothly", "v0.1.1/RealESRNet_x4plus.pth"),
    "real-esrgan-general-x4": (
        "enlarges real photos x4; small",
        "v0.2.5.0/realesr-general-x4v3.pth",
    ),
    "real-esrgan-anime-x4": ("enlarges drawings x4", "v0.2.2.4/RealESRGAN_x4plus_anime_6B.pth"),
    "real-esrgan-anime-video-x4": (
        "enlarges drawings x4; small",
        "v0.2.5.0/realesr-animevideov3.pth",
    ),
}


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


@hookimpl
def rebair_backbones() -> list[Offer[str]]:
    return [
        Offer(name, f"{summary}; downloads", partial(str, _RELEASES + file), "BSD-3-Clause")
        for name, (summary, file) in _REAL_ESRGAN.items()
    ]
