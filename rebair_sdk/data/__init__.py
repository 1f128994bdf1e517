"""Data sets, degradations and synthetic references."""

from rebair_sdk.data.degradations import Degradation

__all__ = ["Degradation"]
