"""Batched tensor operations and layers, for the core and for plugins."""

from rebair_sdk.ops.colour import to_bytes, to_grey, to_rgb, with_channels
from rebair_sdk.ops.filters import WIDE, blur, downsample, gradients, neighbours, upsample
from rebair_sdk.ops.layers import ResidualBlock, UNet, conv, fold, output_conv, unfold
from rebair_sdk.ops.losses import charbonnier, flow_loss, weighted_mean
from rebair_sdk.ops.padding import mirror_to, pad_to
from rebair_sdk.ops.randomness import BatchRandom, to_device
from rebair_sdk.ops.resizing import downsample_bicubic, resize, upsample_to
from rebair_sdk.ops.sizes import Size, round_up, scaled, size_of
from rebair_sdk.ops.warping import flow_roughness, inside, pixel_grid, project, sample

__all__ = [
    "WIDE",
    "BatchRandom",
    "ResidualBlock",
    "Size",
    "UNet",
    "blur",
    "charbonnier",
    "conv",
    "downsample",
    "downsample_bicubic",
    "flow_loss",
    "flow_roughness",
    "fold",
    "gradients",
    "inside",
    "mirror_to",
    "neighbours",
    "output_conv",
    "pad_to",
    "pixel_grid",
    "project",
    "resize",
    "round_up",
    "sample",
    "scaled",
    "size_of",
    "to_bytes",
    "to_device",
    "to_grey",
    "to_rgb",
    "unfold",
    "upsample",
    "upsample_to",
    "weighted_mean",
    "with_channels",
]
