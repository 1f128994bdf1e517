"""Other libraries' private names. Any release may drop one, so none is needed to run."""

import sys
from typing import TYPE_CHECKING

import torch
from pydantic import BaseModel
from torch import Tensor

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


def cpu_has_bf16() -> bool:
    """Whether the processor has instructions for it. False if torch does not say."""
    ask = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(ask and ask())


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    """In one call where torch can."""
    if at_once := getattr(torch, "_foreach_copy_", None):
        at_once(targets, sources)
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def compiled_module(model: object) -> object | None:
    """What `torch.compile` wrapped, if `model` is its wrapper."""
    return getattr(model, "_orig_mod", None)


def compiler_failure(error: Exception) -> BaseException | None:
    """What went wrong in `torch.compile`'s backend, if that is what `error` reports."""
    kind = getattr(sys.modules.get("torch._dynamo.exc"), "BackendCompilerFailed", ())
    return getattr(error, "inner_exception", error) if isinstance(error, kind) else None
