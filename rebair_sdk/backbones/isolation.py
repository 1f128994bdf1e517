"""Private copies, so that the user's module is never run or changed."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.utils.compat import compiled_module


def private_copy(module: nn.Module, trainable: Collection[str] = ()) -> nn.Module:
    """A copy in eval mode, with its own buffers and frozen parameters that share storage.

    The parameters named in `trainable` are cloned instead, and require gradients.
    """
    memo: dict[int, Any] = {}
    for name, weight in module.named_parameters():
        # Tensors made under inference_mode cannot take part in a backward pass.
        cloned = name in trainable or weight.is_inference()
        data = weight.detach().clone() if cloned else weight.detach()
        memo[id(weight)] = nn.Parameter(data, requires_grad=name in trainable)
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            # Results that a layer keeps from its last forward pass refuse to be deep-copied.
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    try:
        # TorchScript ignores the memo and clones, which would lead gradients to the original.
        with torch.no_grad():
            twin = copy.deepcopy(module, memo)
    except (TypeError, RuntimeError) as error:
        name = type(module).__name__
        raise RebairError(f"Cannot copy the {name} module: {first_line(error)}.") from error
    twin.eval()  # Apart from the return, since some modules override it and return nothing.
    return twin


def unwrapped(model: Any) -> Any:
    """The module inside any `DataParallel` and `torch.compile` wrappers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = compiled_module(model)
    return model if inner is None else unwrapped(inner)
