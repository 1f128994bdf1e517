"""Having spandrel build the model that a state dict belongs to."""

import warnings
from contextlib import suppress
from typing import Any

import spandrel

from rebair_sdk.plugin import Weights


def detect(weights: Weights) -> Any:
    """A descriptor, or None. Never given the file itself: spandrel's loader runs TorchScript."""
    with suppress(spandrel.UnsupportedModelError):
        return spandrel.MAIN_REGISTRY.load(weights)
    with suppress(spandrel.UnsupportedModelError, ImportError):
        # Its import uses what torch has deprecated, and users can do nothing about that.
        with warnings.catch_warnings(action="ignore"):
            from spandrel_extra_arches import EXTRA_REGISTRY

        return EXTRA_REGISTRY.load(weights)
    return None
