"""Batched tensor operations and layers, for the core and for plugins."""

from rebair_sdk.ops.filters import WIDE, blur, downsample, gradients, neighbours, upsample
from rebair_sdk.ops.layers import ResidualBlock, UNet, conv, fold, output_conv, unfold
from rebair_sdk.ops.losses import charbonnier, flow_loss, weighted_mean
from rebair_sdk.ops.randomness import BatchRandom, to_device
from rebair_sdk.ops.warping import flow_roughness, inside, pixel_grid, project, sample
from rebair_sdk.pixels import round_up, to_grey

__all__ = [
    "WIDE",
    "BatchRandom",
    "ResidualBlock",
    "UNet",
    "blur",
    "charbonnier",
    "conv",
    "downsample",
    "flow_loss",
    "flow_roughness",
    "fold",
    "gradients",
    "inside",
    "neighbours",
    "output_conv",
    "pixel_grid",
    "project",
    "round_up",
    "sample",
    "to_device",
    "to_grey",
    "unfold",
    "upsample",
    "weighted_mean",
]
