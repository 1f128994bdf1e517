"""Finding plugins and what they offer. Importing this imports no torch."""

from rebair_sdk.registry.discovery import (
    OfferHook,
    best_claim,
    broken,
    call_with,
    cause_of,
    find_offer,
    load_found,
    load_offer,
    manager,
    offers,
    offers_by_plugin,
)

__all__ = [
    "OfferHook",
    "best_claim",
    "broken",
    "call_with",
    "cause_of",
    "find_offer",
    "load_found",
    "load_offer",
    "manager",
    "offers",
    "offers_by_plugin",
]
