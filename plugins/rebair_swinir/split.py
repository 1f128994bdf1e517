"""SwinIR's encoder and decoder. The features are the input of `conv_last`."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from rebair_sdk import Decoder, Encoder, Encoding
from rebair_sdk.ops import Size


class SwinIREncoder(Encoder):
    """For denoising and JPEG, the context is the normalised input: their global skip."""

    def __call__(self, model: Any, image: Tensor, size: Size) -> Encoding:
        model.mean = model.mean.to(image)  # No buffer, so it has not moved with the module.
        image = (image - model.mean) * model.img_range
        if (unshuffle := getattr(model, "start_unshuffle", 1)) > 1:
            image = F.pixel_unshuffle(image, unshuffle)
        shallow = model.conv_first(image)
        features = shallow + model.conv_after_body(model.forward_features(shallow))

        if model.upsampler == "pixelshuffle":
            return Encoding(model.upsample(model.conv_before_upsample(features)))
        if model.upsampler == "nearest+conv":
            features = model.conv_before_upsample(features)
            for step in range(1, model.upscale.bit_length()):
                doubled = F.interpolate(features, scale_factor=2, mode="nearest")
                features = model.lrelu(getattr(model, f"conv_up{step}")(doubled))
            return Encoding(model.lrelu(model.conv_hr(features)))
        return Encoding(features, context=image)


class SwinIRDecoder(Decoder):
    def __call__(self, model: Any, features: Tensor, skip: Tensor | None) -> Tensor:
        output = model.conv_last(features)
        return (output if skip is None else skip + output) / model.img_range + model.mean
