"""PDCNet+: one global and three local rounds of correlation, each with a flow and its doubt."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_pdcnet import layers
from rebair_pdcnet.gocor import GlobalGoCor, LocalGoCor, local_correlation
from rebair_pdcnet.layers import act
from rebair_sdk.ops import Size, pixel_grid

_SMALL = (256, 256)
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STRIDES = {3: 8, 2: 8, 1: 4}


def working_size(size: Size) -> Size:
    return max(256, size[0] // 8 * 8), max(256, size[1] // 8 * 8)


def _resize(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(planes, size, mode="bilinear")


def _resize_flow(flow: Tensor, size: tuple[int, ...], old_unit: Size, new_unit: Size) -> Tensor:
    factors = flow.new_tensor([new_unit[1] / old_unit[1], new_unit[0] / old_unit[0]])
    return _resize(flow, size) * factors.view(2, 1, 1)


def _unit(features: Tensor) -> Tensor:
    return features / (features.square().sum(0) + 1e-6).sqrt()


def _warp(features: Tensor, flow: Tensor) -> Tensor:
    height, width = features.shape[1:]
    points = (pixel_grid((height, width), flow.device) + flow).movedim(1, -1)
    grid = 2 * points / flow.new_tensor([width - 1, height - 1]) - 1
    return F.grid_sample(features[None], grid, align_corners=True)[0]


@dataclass
class Target:
    """An image's features by level, and its local filters, which no reference changes."""

    network: "PdcNet"
    features: dict[int, Tensor]
    size: Size

    @cached_property
    def filters(self) -> dict[int, Tensor]:
        return {level: self.network.local_corr(self.features[level]) for level in _STRIDES}


class PdcNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pyramid, self.pyramid_256 = layers.Pyramid(4), layers.Pyramid(5)
        self.corr, self.local_corr = nn.ModuleDict({"corr_module": GlobalGoCor(512)}), LocalGoCor()
        self.deconv4, self.deconv2, self.upfeat2 = (
            nn.ConvTranspose2d(n, 2, 4, 2, 1) for n in (2, 2, 32)
        )
        for level, inputs in {4: 258, 3: 87, 2: 87, 1: 89}.items():
            coarsest, largest = level == 4, (256 if level > 2 else 520) ** 2
            parts = {
                "decoder": layers.FlowDecoder(inputs, "final" if coarsest else "predict_flow"),
                "corr_uncertainty_decoder": layers.SliceReader(pools=coarsest),
                "uncertainty_decoder": layers.UncertaintyDecoder(38 if coarsest else 44, largest),
            }
            for name, part in parts.items():
                self.add_module(f"{name}{level}", part)
        for name in ("dc_conv", "l_dc_conv"):
            for number, layer in enumerate(layers.context_layers(), 1):
                self.add_module(f"{name}{number}", layer)

    def features(self, image: Tensor, size: Size) -> dict[int, Tensor]:
        """By level, for 1 x 3 x h x w in 0..1, stretched as for a target of `size`."""
        mean, std = (image.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        large, small = (
            (F.adaptive_avg_pool2d(image, s) - mean) / std for s in (working_size(size), _SMALL)
        )
        return dict(enumerate([*self.pyramid(large), *self.pyramid_256(small)], 1))

    def forward(self, target: Target, source: dict[int, Tensor]) -> tuple[Tensor, Tensor]:
        """At the target's size: the flow into the stretched source, and the chance that it is
        right to a pixel. That chance cannot exceed 0.573."""
        size = working_size(target.size)
        # Flows are coordinates, and GOCor's steps are too delicate for half precision.
        with torch.autocast(source[1].device.type, enabled=False):
            flow, doubt = self._global_level(target.features[4], source[4])
            flow, doubt, _ = self._local_level(3, target, source, self.deconv4(flow), doubt)
            flow = _resize_flow(flow, source[2].shape[1:], _SMALL, size)
            flow, doubt, x = self._local_level(2, target, source, flow, doubt)
            flow, doubt, _ = self._local_level(
                1, target, source, self.deconv2(flow), doubt, self.upfeat2(x)
            )
        log_variances, logits = _resize(doubt, target.size).split(2, 1)
        within_a_pixel = (1 - (-math.sqrt(2) * (-log_variances / 2).exp()).exp()).square()
        confidence = (logits.softmax(1) * within_a_pixel).sum(1, keepdim=True)
        return _resize_flow(flow, target.size, size, target.size), confidence

    def _global_level(self, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        target, source = _unit(target), _unit(source)
        volume = act(self.corr["corr_module"](target, source))[None]
        x, mapping = self.get_submodule("decoder4")(F.pad(volume, (0, 0, 0, 0, 0, 2)))
        plain = _unit(torch.einsum("cs,cyx->syx", source.flatten(1), target).relu())[None]
        flow = 16 * (7.5 * (mapping + 1) - pixel_grid((16, 16), mapping.device))
        return flow, self._doubt(4, plain, x)

    def _local_level(
        self,
        level: int,
        target: Target,
        source: dict[int, Tensor],
        flow: Tensor,
        doubt: Tensor,
        *extra: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        filters = torch.stack([target.filters[level], target.features[level]])
        warped, doubt = _warp(source[level], flow / _STRIDES[level]), _resize(doubt, flow.shape[2:])
        fitted, plain = act(local_correlation(filters, warped)).split(1)
        x, change = self.get_submodule(f"decoder{level}")(
            torch.cat([fitted, flow, *extra, doubt], 1)
        )
        better, seen = flow + change, x
        if context := {3: "dc_conv", 1: "l_dc_conv"}.get(level):
            z = torch.cat([x, better], 1)
            for number in range(1, 7):
                z = act(self.get_submodule(f"{context}{number}")(z))
            better, seen = better + self.get_submodule(f"{context}7")(z), x + z
        return better, self._doubt(level, plain, seen, doubt, flow), x

    def _doubt(self, level: int, correlation: Tensor, *others: Tensor) -> Tensor:
        summary = self.get_submodule(f"corr_uncertainty_decoder{level}")(correlation)
        return self.get_submodule(f"uncertainty_decoder{level}")(torch.cat([summary, *others], 1))
