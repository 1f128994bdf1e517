"""Training an add-on behind a frozen backbone."""

from rebair_sdk.training.config import Phase
from rebair_sdk.training.progress import Progress

__all__ = ["Phase", "Progress"]
