"""EDSR's encoder and decoder. The features are the input of its last convolution."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rebair_edsr.network import EDSR
from rebair_sdk import Decoder, Encoder, Encoding
from rebair_sdk.ops import Size


class EdsrEncoder(Encoder):
    """For our module, which files are loaded into, and for BasicSR's."""

    def __call__(self, model: Any, image: Tensor, size: Size) -> Encoding:
        if isinstance(model, EDSR):
            return Encoding(model.upsample(model.deep_features(image)))
        model.mean = model.mean.to(image)  # No buffer, so it has not moved with the module.
        shallow = model.conv_first((image - model.mean) * model.img_range)
        return Encoding(model.upsample(shallow + model.conv_after_body(model.body(shallow))))


class EdsrDecoder(Decoder):
    def __call__(self, model: Any, features: Tensor, context: None) -> Tensor:
        return model.conv_last(features) / model.img_range + model.mean


@dataclass(frozen=True)
class OriginalEdsrEncoder(Encoder):
    """For the authors' module. Some copies of it keep its mean shifts and never run them."""

    mean_shift: bool

    def __call__(self, model: Any, image: Tensor, size: Size) -> Encoding:
        shallow = model.head(model.sub_mean(image) if self.mean_shift else image)
        return Encoding(model.tail[0](shallow + model.body(shallow)))


@dataclass(frozen=True)
class OriginalEdsrDecoder(Decoder):
    mean_shift: bool

    def __call__(self, model: Any, features: Tensor, context: None) -> Tensor:
        output = model.tail[1](features)
        return model.add_mean(output) if self.mean_shift else output
