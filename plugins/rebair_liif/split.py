"""LIIF's encoder and decoder.

LIIF blends four predictions for each pixel. Its last layer is linear, so blending that layer's four
inputs gives the same picture, and that blend is the features.
"""

import torch
from torch import Tensor

from rebair_liif.network import Liif
from rebair_sdk import Decoder, Encoder, Encoding
from rebair_sdk.ops import Size


class LiifEncoder(Encoder):
    def __call__(self, model: Liif, image: Tensor, size: Size) -> Encoding:
        return Encoding(torch.cat(list(model.feature_strips(image, size)), 2))


class LiifDecoder(Decoder):
    def __call__(self, model: Liif, features: Tensor, context: None) -> Tensor:
        return model.paint(features)
