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
from rebair_sdk.registry.hooks import BUILT_IN, claim_by_keys

__all__ = [
    "BUILT_IN",
    "OfferHook",
    "best_claim",
    "broken",
    "call_with",
    "cause_of",
    "claim_by_keys",
    "find_offer",
    "load_found",
    "load_offer",
    "manager",
    "offers",
    "offers_by_plugin",
]
