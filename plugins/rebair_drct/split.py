"""DRCT's encoder and decoder. The features are the input of `conv_last`."""

from typing import Any

from torch import Tensor

from rebair_sdk import Decoder, Encoder, Encoding
from rebair_sdk.ops import Size


class DrctEncoder(Encoder):
    def __call__(self, model: Any, image: Tensor, size: Size) -> Encoding:
        model.mean = model.mean.to(image)  # No buffer, so it has not moved with the module.
        shallow = model.conv_first((image - model.mean) * model.img_range)
        deep = shallow + model.conv_after_body(model.forward_features(shallow))
        return Encoding(model.upsample(model.conv_before_upsample(deep)))


class DrctDecoder(Decoder):
    def __call__(self, model: Any, features: Tensor, context: None) -> Tensor:
        return model.conv_last(features) / model.img_range + model.mean
