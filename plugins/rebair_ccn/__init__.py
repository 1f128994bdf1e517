"""A robust matcher: the correspondence network of C2-Matching (Jiang et al., 2021)."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rebair_sdk import Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Matcher


def _load(weights: str | Path | None = None) -> Matcher:
    from rebair_ccn.matcher import CcnMatcher

    return CcnMatcher(weights)


def _load_paper(weights: str | Path | None = None) -> Matcher:
    from rebair_ccn.paper import PaperCcnMatcher

    return PaperCcnMatcher(weights)


@hookimpl
def rebair_matchers() -> list[Offer[Matcher]]:
    return [
        Offer("ccn", "robust; learned patches, shipped", _load, "BSD-3-Clause"),
        Offer("ccn-paper", "robust; as published, and needs those weights", _load_paper),
    ]
