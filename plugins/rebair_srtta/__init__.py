"""Test-time adaptation to unknown damage: SRTTA (Deng et al., 2023), and a faster variant."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rebair_sdk import Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Adaptation


def _load(**options: Any) -> Adaptation:
    from rebair_srtta.adaptation import Srtta

    return Srtta(**options)


@hookimpl
def rebair_adaptations() -> list[Offer[Adaptation]]:
    return [
        Offer("srtta", "adapts to blur, noise, impulses and JPEG; shipped", _load),
        Offer("srtta-paper", "srtta with its authors' settings", partial(_load, preset="paper")),
    ]
