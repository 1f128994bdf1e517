"""Learned sub-pixel alignment. Flows are what a reference's homography leaves over, in pixels."""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk import ops
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.reference_batch import CELL, ReferenceBatch
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.refiner.agreement import PLANES, STEPS, ImageBands
from rebair_sdk.refiner.config import AligningStageConfig
from rebair_sdk.refiner.inputs import DETAIL_GAIN, RefinerInput

STRIDE = AligningStageConfig.stride
"""H and W are multiples of this."""
STATE_CHANNELS, ROUGHNESS_PLANES = 64, 3

_CONTEXT_CHANNELS = 32
_NEAR, _FAR = 1, 3
"""A cell may take the flows of the 3x3 cells at each of these distances."""
# What the network writes, and its values before training: the cell's own flow, moved by the steps
# that the two coarsest bands of the result ask for.
_OUTPUTS = {
    "step": [0.0, 0.0],
    "trust": [0.0],
    "gates": [0, 0, 0, 0, 0.5, 0, 0.3, 0],
    "preferences": [0, 0, 0, 0, 1.5, 0, 0, 0, 0] + [-2.0] * 9,
}


class Alignment(NamedTuple):
    flow: Tensor
    """R x 2 x H/4 x W/4."""
    state: Tensor | None = None
    """R x STATE_CHANNELS x H/4 x W/4: what the aligner remembers from round to round."""
    points: Tensor | None = None
    """R x 2 x H x W: where each pixel lies in each reference."""
    rounds: tuple[Tensor, ...] = ()
    """The flow after each round, for training."""
    most_rounds: int | None = None
    """For an aligner that starts from here, if the flow is nearly right."""


class ImageEncoder(nn.Sequential):
    """Features of the image alone, at half its size."""

    def __init__(self, width: int) -> None:
        super().__init__(ops.conv(8 * 2**2, width), ops.ResidualBlock(width))

    def encode(self, image: Tensor, inputs: RefinerInput) -> Tensor:
        """`image`, N x 3 x H x W, is the result so far."""
        planes = {
            "image": 4 * image - 2,
            "removed": DETAIL_GAIN * (inputs.enlarged - inputs.restored),
            "added": DETAIL_GAIN * to_grey(image - inputs.restored),
            "scale": (2 / inputs.scale.clamp(min=1) - 1).view(-1, 1, 1, 1).expand_as(image[:, :1]),
        }
        return self(ops.fold(list(planes.values()), 2))


class Aligner(nn.Module):
    """In each round it weighs the Gauss-Newton steps, and chooses which neighbours to follow."""

    def __init__(self, image_channels: int, rounds: int) -> None:
        super().__init__()
        self.rounds, width = rounds, STATE_CHANNELS
        self.context = ops.conv(image_channels, _CONTEXT_CHANNELS, 2, 2)
        self.read = ops.conv(PLANES + ROUGHNESS_PLANES + 1 + _CONTEXT_CHANNELS + width, width, 1)
        self.update = ops.UNet((width, 1, 1), (96, 1, 1), (96, 1, 0))
        self.write = ops.output_conv(width, [n for start in _OUTPUTS.values() for n in start])
        self.upsampling = ops.output_conv(width, _bilinear_logits(), 1)

    def forward(
        self, features: Tensor, bands: ImageBands, references: ReferenceBatch, start: Alignment
    ) -> Alignment:
        """From the `ImageEncoder`'s features."""
        (flow, state, *_), context = start, references.for_each(self.context(features))
        state = (
            context.new_zeros(flow.shape[0], *size_of(flow), STATE_CHANNELS).permute(0, 3, 1, 2)
            if state is None
            else state
        )
        grid = ops.pixel_grid((CELL * flow.shape[2], CELL * flow.shape[3]), flow.device)
        grey, flows = to_grey(references.pixels), []
        for _ in range(self.rounds)[: start.most_rounds]:
            flow = flow.detach()
            points = ops.project(references.homographies, ops.upsample(flow, CELL).add_(grid))
            agreement = bands.compare(ops.sample(grey, references.clamp(points)))
            exists = references.holds(points[..., CELL // 2 :: CELL, CELL // 2 :: CELL])
            planes = ops.fold([agreement.planes, ops.flow_roughness(flow), exists])
            state = self.update(self.read(torch.cat([planes, context, state], 1)))
            flow = self._moved(flow, agreement.steps, state)
            flows.append(flow)
        points = ops.project(references.homographies, grid + self._dense(flow, state))
        return Alignment(flow, state, points, tuple(flows))

    def _moved(self, flow: Tensor, steps: Tensor, state: Tensor) -> Tensor:
        step, trust, gates, preferences = ops.unfold(self.write(state)).split([2, 1, STEPS, 18], 1)
        moved = torch.cat([flow + step + (gates[:, :, None] * steps).sum(1), trust], 1)
        offers = torch.cat([ops.neighbours(moved, 3, _NEAR), ops.neighbours(moved, 3, _FAR)], 2)
        return (offers[:, :2] * (preferences + offers[:, 2]).softmax(1)[:, None]).sum(2)

    def _dense(self, flow: Tensor, state: Tensor) -> Tensor:
        """Convex upsampling: each pixel mixes the flows of 3x3 cells, so that edges stay sharp."""
        logits = self.upsampling(state).permute(0, 2, 3, 1).unflatten(3, (9, 1, CELL**2))
        weights = logits.softmax(3, dtype=torch.float32).unbind(3)
        flows = ops.neighbours(flow, 3).permute(0, 3, 4, 2, 1)[..., None].unbind(3)
        mixed = weights[0] * flows[0]
        for weight, other in zip(weights[1:], flows[1:], strict=True):
            mixed.addcmul_(weight, other)
        return ops.unfold(mixed.flatten(3).permute(0, 3, 1, 2), CELL)


def _bilinear_logits() -> list[float]:
    def share(cell: int, pixel: int) -> float:
        return max(1 - abs(cell - (pixel - (CELL - 1) / 2) / CELL), 0)

    places = product((-1, 0, 1), (-1, 0, 1), range(CELL), range(CELL))
    return [math.log(share(row, y) * share(column, x) + 2e-3) for row, column, y, x in places]
