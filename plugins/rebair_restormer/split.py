"""Restormer's encoder and decoder. The features are the input of `output`."""

from typing import Any

import torch
from torch import Tensor

from rebair_sdk import Decoder, Encoder, Encoding
from rebair_sdk.ops import Size


class RestormerEncoder(Encoder):
    """The whole U-Net and its refinement blocks. The context is the input: the global skip."""

    def __call__(self, model: Any, image: Tensor, size: Size) -> Encoding:
        full = model.encoder_level1(model.patch_embed(image))
        half = model.encoder_level2(model.down1_2(full))
        quarter = model.encoder_level3(model.down2_3(half))
        features = model.latent(model.down3_4(quarter))

        features = torch.cat([model.up4_3(features), quarter], 1)
        features = model.decoder_level3(model.reduce_chan_level3(features))
        features = torch.cat([model.up3_2(features), half], 1)
        features = model.decoder_level2(model.reduce_chan_level2(features))
        features = model.decoder_level1(torch.cat([model.up2_1(features), full], 1))
        return Encoding(model.refinement(features), context=image)


class RestormerDecoder(Decoder):
    def __call__(self, model: Any, features: Tensor, image: Tensor) -> Tensor:
        return image + model.output(features)
