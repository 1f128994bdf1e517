"""One pass through a private copy of a model: whole, or as its encoder and its decoder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rebair_sdk.backbones.calling import call_model, cropped, postprocess, preprocess
from rebair_sdk.backbones.layer_split import LayerDecoder, LayerEncoder, float32_from
from rebair_sdk.backbones.spec import BackboneSpec, Encoding, Split
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.utils.devices import Precision, computing_in


class CopyableLock:
    """A lock that lets its owner be copied or pickled: the copy gets a new one."""

    def __init__(self) -> None:
        self.held = threading.Lock()

    def __reduce__(self) -> Any:
        return CopyableLock, ()


@dataclass(frozen=True, eq=False)
class FrozenModel:
    """Images are N x C x H x W in 0..1, with the model's channels. Nothing is clamped."""

    spec: BackboneSpec
    device: torch.device
    precision: Precision = "fp32"
    last_layer: str | None = None
    """Where a model without a written split goes back to float32."""
    lock: CopyableLock = field(default_factory=CopyableLock)
    """Many models keep state between the lines of their forward pass."""

    @property
    def scale(self) -> int:
        assert self.spec.scale
        return self.spec.scale

    @property
    def split(self) -> Split | None:
        if isinstance(self.spec.split, str):
            return Split(LayerEncoder(self.spec.split, self.spec.call), LayerDecoder())
        return self.spec.split

    def output_size(self, image: Tensor, wanted: Size | None = None) -> Size:
        """`wanted` if the model can make any size, and otherwise what its scale gives."""
        return wanted if wanted and self.spec.any_scale else scaled(size_of(image), self.scale)

    def __call__(self, image: Tensor, size: Size) -> Tensor:
        if self.precision != "fp32" and isinstance(self.spec.split, Split):
            return FrozenDecoder(self)(*FrozenEncoder(self)(image, size))
        module, last = self.spec.module, self.last_layer
        with self.running(), float32_from(module.get_submodule(last)) if last else nullcontext():
            return call_model(self.spec, image, size)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.lock.held, computing_in(self.precision, self.device):
            yield


class Context(NamedTuple):
    inner: Any
    """The context that the split's own encoder returned."""
    padded: Tensor
    """The features with their padding, which the last layer reads at the picture's edge."""


@dataclass(frozen=True)
class FrozenEncoder:
    """A split's `Encoder` on its model, behind the padding and the pixel range."""

    model: FrozenModel

    def __call__(self, image: Tensor, size: Size | None = None) -> Encoding:
        """N x C x h x w in 0..1 to float32 features of the output's size, and a context."""
        model, split = self.model, self.model.split
        size = model.output_size(image, size)
        if split is None:
            return Encoding(model(image, size))
        with model.running():
            padded, context = split.encode(model.spec.module, *preprocess(model.spec, image, size))
        padded = padded.float()
        features = cropped(padded, size, f"The feature map of {model.spec.architecture}")
        return Encoding(features, Context(context, padded))

    def __repr__(self) -> str:
        split = self.model.split
        return f"Encoder({_source_of(split.encode) if split else 'the whole model'})"


@dataclass(frozen=True)
class FrozenDecoder:
    """A split's `Decoder` on its model, always in float32."""

    model: FrozenModel

    def __call__(self, features: Tensor, context: Any) -> Tensor:
        """Features, changed or not, and the encoder's context, to N x C x H x W in 0..1."""
        model, split, size = self.model, self.model.split, size_of(features)
        features = features.float()
        if split is None:
            return features
        if size != size_of(context.padded):
            padded = context.padded.clone()
            Region(0, 0, *size).of(padded).copy_(features)
            features = padded
        with computing_in("fp32", model.device):
            output = split.decode(model.spec.module, features, context.inner)
        return postprocess(model.spec, output, size)

    def __repr__(self) -> str:
        split = self.model.split
        return f"Decoder({_source_of(split.decode) if split else 'the identity'})"


def _source_of(half: Any) -> str:
    """Where to read a function or an object's class."""
    code = half if hasattr(half, "__qualname__") else type(half)
    return f"{code.__module__}.{code.__qualname__}"
