"""What a backbone plugin declares about a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from torch import Tensor, nn

from rebair_sdk.errors import RebairError
from rebair_sdk.pixels import Size
from rebair_sdk.precision import Precision


class Encoding(NamedTuple):
    features: Tensor
    """N x C x H x W at the output's size: the input of the model's last layer."""
    context: Any
    """Whatever else the decoder needs, such as the input for a global skip, and the padding."""


class Encoder(Protocol):
    def __call__(self, module: nn.Module, image: Tensor, size: Size, /) -> Encoding:
        """Encode N x C x h x w in 0..1 for an output of `size`. `module` is a private copy."""


class Decoder(Protocol):
    def __call__(self, module: nn.Module, features: Tensor, context: Any, /) -> Tensor:
        """Give N x C x H x W in 0..1, unclamped. Stateless, differentiable and repeatable."""


class Split(NamedTuple):
    encode: Encoder
    decode: Decoder


Call = Callable[[nn.Module, Tensor, Size], Tensor]


def plain_call(module: nn.Module, image: Tensor, size: Size) -> Tensor:
    return module(image)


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
    call: Call = plain_call
    """Runs the module on N x C x h x w in 0..1; is also told the output size, padding included."""
    split: str | Split | None = None
    """The last layer's name, or a split written out. None gives the image split."""
    feature_unit: float = 1.0
    """255 where the features are in 0..255 units."""
    precisions: tuple[Precision, ...] = ("fp32",)
    """The number types in which the model is safe."""
    tileable: bool = False
    """An output pixel depends only on its neighbourhood, so tiles change next to nothing."""
    adaptable: tuple[str, ...] = ()
    """How the names of the parameters to adapt at test time begin. By default, all are adapted."""

    def __post_init__(self) -> None:
        if self.padding not in ("reflect", "symmetric"):
            raise RebairError(f"The padding must be reflect or symmetric, not {self.padding!r}.")
        if self.scale is not None and (not isinstance(self.scale, int) or self.scale < 1):
            raise RebairError(f"A backbone's own scale is a whole number, not {self.scale!r}.")
