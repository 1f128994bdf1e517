"""Reading LIIF's architecture from its weights."""

import re
from typing import Any

from torch import Tensor, nn

from rebair_liif.encoders import EdsrEncoder, RdnEncoder
from rebair_liif.network import Liif
from rebair_sdk import BackboneSpec, Encoding, Size, Split, Weights

# In the files, but never used.
_MEAN_SHIFTS = ("encoder.sub_mean.", "encoder.add_mean.")


def from_weights(
    weights: Weights, scale: int = 4, mean: float = 0.5, std: float = 0.5, res_scale: float = 1.0
) -> BackboneSpec:
    """`scale` is only the default; `mean` and `std` are those that images were normalised by."""
    layers = _matching(weights, r"imnet\.layers\.\d+\.weight")
    widths = [layers[0].shape[1], *(len(layer) for layer in layers)]
    model = Liif(_encoder(weights, float(res_scale)), widths, float(mean), float(std))
    model.load_state_dict({k: w for k, w in weights.items() if not k.startswith(_MEAN_SHIFTS)})
    model.to(layers[0].device)
    return BackboneSpec(
        model, "LIIF", scale=scale, any_scale=True, call=_call, split=Split(_encode, _decode)
    )


def _encoder(weights: Weights, res_scale: float) -> nn.Module:
    if "encoder.head.0.weight" in weights:
        blocks = _matching(weights, r"encoder\.body\.\d+\.body\.0\.weight")
        return EdsrEncoder(len(blocks[0]), len(blocks), res_scale)
    blocks = _matching(weights, r"encoder\.RDBs\.\d+\.LFF\.weight")
    layers = _matching(weights, r"encoder\.RDBs\.0\.convs\.\d+\.conv\.0\.weight")
    return RdnEncoder(len(blocks[0]), len(blocks), len(layers), len(layers[0]))


def _matching(weights: Weights, pattern: str) -> list[Tensor]:
    keys = (key for key in weights if re.fullmatch(pattern, key))
    return [weights[key] for key in sorted(keys, key=lambda key: (len(key), key))]


def _call(module: Any, image: Tensor, size: Size) -> Tensor:
    return module(image, size)


def _encode(module: Any, image: Tensor, size: Size) -> Encoding:
    return Encoding(module.features(image, size), None)


def _decode(module: Any, features: Tensor, context: None) -> Tensor:
    return module.paint(features)
