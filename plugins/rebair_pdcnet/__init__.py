"""A precise matcher: PDC-Net+ (Truong et al., 2023), in plain PyTorch."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rebair_sdk import Offer, hookimpl

if TYPE_CHECKING:
    from rebair_sdk import Matcher

_LICENCE = "LGPL-2.1 and CC BY-NC-SA 4.0 (non-commercial)"


def _load(weights: str | Path | None = None, mode: str = "direct") -> Matcher:
    from rebair_pdcnet.loading import load_network
    from rebair_pdcnet.matcher import PdcNetMatcher

    return PdcNetMatcher(load_network(weights), mode)


@hookimpl
def rebair_matchers() -> list[Offer[Matcher]]:
    twice = partial(_load, mode="homography")
    return [
        Offer("pdcnet", "precise; needs its published weights", _load, _LICENCE),
        Offer("pdcnet-homography", "precise; pdcnet in two passes", twice, _LICENCE),
    ]
