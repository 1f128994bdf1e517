"""Reading LIIF's architecture from its weights."""

import re
from typing import Any

from torch import Tensor, nn

from rebair_liif.encoders import EdsrEncoder, RdnEncoder
from rebair_liif.network import Liif
from rebair_liif.split import LiifDecoder, LiifEncoder
from rebair_sdk import BackboneSpec, Split
from rebair_sdk.ops import Size
from rebair_sdk.plugin import Weights

# In the files, but never used.
_MEAN_SHIFTS = ("encoder.sub_mean.", "encoder.add_mean.")
_PUBLISHED_NORM = 0.5
"""Both the mean and the deviation."""


def from_weights(
    weights: Weights,
    scale: int = 4,
    mean: float | None = None,
    std: float | None = None,
    res_scale: float | None = None,
) -> BackboneSpec:
    """`scale` is only the default; `mean` and `std` are those that images were normalised by."""
    layers = _matching(weights, r"imnet\.layers\.\d+\.weight")
    widths = [layers[0].shape[1], *(len(layer) for layer in layers)]
    alternatives: list[dict[str, float]] = []
    if mean is None and std is None:
        alternatives.append({"mean": 0.0, "std": 1.0})
    if res_scale is None and "encoder.head.0.weight" in weights:
        alternatives.append({"res_scale": 0.1})
    encoder = _encoder(weights, 1.0 if res_scale is None else float(res_scale))
    mean, std = (_PUBLISHED_NORM if value is None else float(value) for value in (mean, std))
    model = Liif(encoder, widths, mean, std)
    model.load_state_dict({k: w for k, w in weights.items() if not k.startswith(_MEAN_SHIFTS)})
    model.to(layers[0].device)
    return BackboneSpec(
        model,
        "LIIF",
        scale=scale,
        any_scale=True,
        pixel_range=(0, 1),
        call=_call,
        split=Split(LiifEncoder(), LiifDecoder()),
        alternatives=alternatives,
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
