"""Telling one backbone from another."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import nn

from rebair_sdk.utils.config import Config


class Fingerprint(Config):
    name: str
    scale: int
    shapes: str
    weights: str


def fingerprint_of(
    module: nn.Module, name: str, scale: int, settings: Mapping[str, Any]
) -> Fingerprint:
    """Ignores the weights' names and order, so that each way to load a model gives the same."""
    weights = [weight.detach().cpu() for weight in module.parameters()]
    values = [hashlib.sha256(weight.half().numpy().tobytes()).digest() for weight in weights]
    return Fingerprint(
        name=name,
        scale=scale,
        shapes=_digest([str(tuple(weight.shape)).encode() for weight in weights]),
        weights=_digest(values + [repr(setting).encode() for setting in settings.items()]),
    )


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]
