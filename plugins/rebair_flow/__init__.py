"""A precise matcher built on classical optical flow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rebair_sdk import Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Matcher


def _load() -> Matcher:
    from rebair_flow.matcher import FlowMatcher

    return FlowMatcher()


@hookimpl
def rebair_matchers() -> list[Offer[Matcher]]:
    return [Offer("flow", "precise; optical flow and a learned aligner, shipped", _load)]
