"""What a backbone plugin declares about a model. Importing this file imports no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from rebair_sdk.errors import RebairError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from rebair_sdk.ops.sizes import Size
    from rebair_sdk.utils.devices import Precision

Range = tuple[float, float]
"""The values of black and white."""


class Encoding(NamedTuple):
    features: Tensor
    """N x C x H x W at the output's size: the input of the model's last layer."""
    context: Any = None
    """Whatever else the decoder needs, such as the input for a global skip."""


class Encoder(Protocol):
    """A model up to its last layer."""

    def __call__(self, model: Any, image: Tensor, size: Size, /) -> Encoding:
        """Encode N x C x h x w, padded and in the model's pixel range, for an output of `size`.

        `model` is the private copy of the spec's module.
        """


class Decoder(Protocol):
    """A model from its last layer on. Stateless, differentiable and repeatable."""

    def __call__(self, model: Any, features: Tensor, context: Any, /) -> Tensor:
        """Give N x C x H x W in the model's pixel range, unclamped."""


class Split(NamedTuple):
    encode: Encoder
    decode: Decoder


def plain_call(model: nn.Module, image: Tensor, size: Size) -> Any:
    return model(image)


@dataclass(frozen=True)
class BackboneSpec:
    """A model and its quirks. Without `scale`, trial runs find it, the channels and size rules."""

    module: nn.Module
    architecture: str
    scale: int | None = None
    any_scale: bool = False
    """The model makes whatever size it is asked for, and `scale` is only its default."""
    channels: int = 3
    size_multiple: int = 1
    min_size: int = 1
    square: bool = False
    """Inputs are padded to meet these three rules, and outputs cropped."""
    padding: Literal["reflect", "symmetric"] = "reflect"
    """`symmetric` repeats the edge pixel and always adds something, as some test scripts do."""
    call: Callable[[Any, Tensor, Size], Any] = plain_call
    """Runs the whole model, on what an `Encoder` gets."""
    split: str | Split | None = None
    """An encoder and a decoder, or the last layer's name. None gives the image split."""
    feature_unit: float = 1.0
    """255 where the features are in 0..255 units."""
    precisions: tuple[Precision, ...] = ("fp32",)
    """The number types in which the model is safe."""
    tileable: bool = False
    """An output pixel depends only on its neighbourhood, so tiles change next to nothing."""
    adaptable: tuple[str, ...] = ()
    """How the names of the parameters to adapt at test time begin. By default, all are adapted."""
    pixel_range: Range | None = None
    """What the model takes and gives. None is a guess of 0..1, which a trial photo checks."""
    output_range: Range | None = None
    """What it gives, if that is not `pixel_range`."""
    max_size: int | None = None
    """The longest side that it takes. A larger input is tiled if `tileable`, and else refused."""
    alternatives: Sequence[Mapping[str, Any]] = ()
    """Where the plugin had to guess: other settings, to be tried if the guess fails a trial."""
    preferred: Mapping[str, Any] | None = None
    """Settings that are taken instead of the guess if they restore the trial photo as well."""

    def __post_init__(self) -> None:
        if self.padding not in ("reflect", "symmetric"):
            raise RebairError(f"The padding must be reflect or symmetric, not {self.padding!r}.")
        if self.scale is not None and (not isinstance(self.scale, int) or self.scale < 1):
            raise RebairError(f"A backbone's own scale is a whole number, not {self.scale!r}.")
        for name in ("pixel_range", "output_range"):
            if (ends := getattr(self, name)) is not None and not _is_range(ends):
                raise RebairError(f"The {name} is two numbers, such as [0, 255], not {ends!r}.")


def _is_range(ends: Any) -> bool:
    numbers = isinstance(ends, tuple | list) and all(isinstance(end, Real) for end in ends)
    return numbers and len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf
