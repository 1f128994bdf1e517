"""Finding a model's weights among what trainers save."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from rebair_sdk.errors import RebairError

Weights = dict[str, Tensor]

# In order of preference: averaged weights are the ones that authors publish figures for.
_MODEL_NAMES = (
    *("params_ema", "params", "state_dict", "model_state_dict", "model", "net", "sd"),
    *("params-ema", "state_dict_ema", "model_ema", "ema_model", "generator_ema", "net_g_ema"),
    *("g_ema", "ema", "generator", "net_g", "netG", "G", "network", "model_state", "module"),
)
_OPTIMISER = re.compile(r"param_groups|optim.*")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_COUNTERS = re.compile(r"(.*\.)?(n_averaged|total_ops|total_params)")
"""What weight averaging and FLOP counters leave in a state dict."""
_DEEPEST_NEST = 5
"""Ends the search in a file whose dicts contain themselves."""


def flat_weights(content: Any, origin: str) -> Weights:
    """The state dict in a checkpoint's content, in float32, without wrappers' prefixes."""
    for _ in range(_DEEPEST_NEST):
        content = _nested_model(content, origin) or content
    entries = content.items() if isinstance(content, Mapping) else ()
    weights = {
        _WRAPPERS.sub("", name): value.float() if value.is_floating_point() else value
        for name, value in entries
        if isinstance(name, str) and isinstance(value, Tensor) and not _COUNTERS.fullmatch(name)
    }
    if weights:
        return weights
    if any(_OPTIMISER.fullmatch(str(name)) for name, _ in entries):
        raise RebairError(
            f"{origin} holds an optimiser's state: use the model file saved beside it."
        )
    raise RebairError(f"{origin} holds no model weights: save the model's state_dict() instead.")


def without_prefixes(weights: Weights) -> Iterator[Weights]:
    """The weights, and then those of each module further in that a trainer may have wrapped.

    Only a plugin can tell which is the model: `model.` is also part of ESRGAN's own names.
    """
    yield weights
    prefixes = {name.partition(".")[0] for name in weights if "." in name}
    for prefix in prefixes if len(prefixes) == 1 else [n for n in _MODEL_NAMES if n in prefixes]:
        start = prefix + "."
        inner = {n.removeprefix(start): w for n, w in weights.items() if n.startswith(start)}
        yield from without_prefixes(inner)


def _nested_model(content: Any, origin: str) -> Mapping[Any, Any] | None:
    if not isinstance(content, Mapping):
        return None
    nests = {
        name: value
        for name, value in content.items()
        if _holds_weights(value) and not _OPTIMISER.fullmatch(str(name))
    }
    known = [name for name in _MODEL_NAMES if name in nests]
    if known:
        return nests[known[0]]
    is_state_dict = any("." in str(n) and isinstance(v, Tensor) for n, v in content.items())
    if is_state_dict or not nests:
        return None
    if len(nests) > 1:
        raise RebairError(
            f"{origin} holds several sets of weights ({', '.join(map(str, nests))}): "
            "save the model's to a file of its own."
        )
    return next(iter(nests.values()))


def _holds_weights(value: Any, depth: int = _DEEPEST_NEST) -> bool:
    return (
        depth > 0
        and isinstance(value, Mapping)
        and any(
            isinstance(name, str) and (isinstance(v, Tensor) or _holds_weights(v, depth - 1))
            for name, v in value.items()
        )
    )
