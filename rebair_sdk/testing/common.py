"""What the contract tests share."""

import torch
from torch import Tensor, nn

from rebair_sdk.io import read_photo
from rebair_sdk.ops.colour import with_channels
from rebair_sdk.ops.tiling import Region
from rebair_sdk.samples import LEFT

AWKWARD_SIZES = ((1, 1), (7, 9), (17, 31))


def photo(height: int, width: int, channels: int = 3) -> Tensor:
    """1 x C x H x W in 0..1: a detailed part of a real photo, at most 380 x 500."""
    crop = Region(120, 240, 120 + height, 240 + width).of(read_photo(LEFT))
    return with_channels(crop, channels).contiguous()


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same_weights(a: dict[str, Tensor], b: dict[str, Tensor]) -> bool:
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
