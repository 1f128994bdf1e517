"""How spandrel calls each model, without the clamp and `inference_mode` of its descriptors."""

from collections.abc import Callable
from typing import Any, Self

import spandrel
import torch
from torch import Tensor, nn

from rebair_sdk import RebairError
from rebair_sdk.ops import Size
from rebair_spandrel.detection import detect

_Function = Callable[[nn.Module, Tensor], Tensor]


class SpandrelCall:
    """A `BackboneSpec.call` that can be pickled, which spandrel's local functions cannot."""

    def __init__(self, descriptor: Any) -> None:
        function = _function_of(descriptor)
        self._function: _Function | None = function
        self._is_spandrels = function.__module__.startswith(("spandrel.", "spandrel_extra_arches."))
        # spandrel promises a call only one image. Of its own models, these rely on that.
        self._one_at_a_time = (
            not self._is_spandrels
            or descriptor.architecture.id in ("DRUNet", "IPT", "SeemoRe")
            or getattr(descriptor.model, "mode", None) == "FDnCNN"
        )

    def __call__(self, model: nn.Module, images: Tensor, size: Size) -> Tensor:
        if self._function is None:
            with torch.random.fork_rng(devices=[]):
                descriptor = detect(model.state_dict())
            self._function = _function_of(descriptor) if descriptor else nn.Module.__call__
        if self._one_at_a_time:
            return torch.cat([self._function(model, image) for image in images.split(1)])
        return self._function(model, images)

    def __getstate__(self) -> dict[str, Any]:
        """The function is found again from the model's weights, at the first call."""
        return {**vars(self), "_function": None} if self._is_spandrels else vars(self)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _function_of(descriptor: Any) -> _Function:
    """The only use of a private part of spandrel."""
    if not hasattr(descriptor, "_call_fn"):
        raise RebairError(f"This needs spandrel 0.4, and {spandrel.__version__} is installed.")
    return descriptor._call_fn
