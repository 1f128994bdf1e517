"""Learned optical flow: a coarse matcher, and a precise one that starts from it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rebair_sdk import Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Matcher
    from rebair_sdk.plugin import PathLike


def _load_coarse(weights: PathLike | None = "shipped") -> Matcher:
    """None leaves it untrained."""
    from rebair_flow.coarse import WEIGHTS, CoarseMatcher

    return CoarseMatcher(WEIGHTS if weights == "shipped" else weights)


def _load_flow() -> Matcher:
    from rebair_flow.precise import FlowMatcher

    return FlowMatcher()


@hookimpl
def rebair_matchers() -> list[Offer[Matcher]]:
    return [
        Offer("coarse", "robust; learned flow for cells of 8 pixels, shipped", _load_coarse),
        Offer("flow", "precise; coarse, then the learned aligner, shipped", _load_flow),
    ]
