"""Second views of photos that have none.

Images are N x 3 x H x W in 0..1. `others` are photos of other scenes, of the same size.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.data.lettering import with_watermark, with_writing
from rebair_sdk.ops import (
    BatchRandom,
    Size,
    blur,
    pixel_grid,
    project,
    sample,
    size_of,
    to_device,
)
from rebair_sdk.ops.homographies import Homography, translation

_RELIEF = ((128, 8), (48, 2.5), (18, 0.7))
"""Smooth motion: the distance over which it changes, and how far it reaches at most, in pixels."""
_INVERSION_ROUNDS = 8


class Layers(NamedTuple):
    """A scene of two layers, which move apart when the camera does."""

    back: Tensor
    """As the references show it. The target's writing may differ."""
    front: Tensor
    opacity: Tensor
    """N x 1 x H x W: the logits of the front's."""

    def over(self, back: Tensor) -> Tensor:
        return back.lerp(self.front, self.opacity.sigmoid())


def compose(
    photos: Tensor, others: Tensor, editable: NDArray[np.bool_], random: BatchRandom
) -> tuple[Tensor, Layers]:
    """The targets, and their layers. Only those that are `editable` get changes or a front."""

    def write(both: Tensor, random: BatchRandom) -> Tensor:
        return torch.cat(with_writing(both[:, :3], random), 1)

    def outline(opacity: Tensor, random: BatchRandom) -> Tensor:
        coarse, fine = (random.smooth(size_of(opacity), spacing) for spacing in (64, 16))
        return 90 * (coarse + fine * random.uniform(0, 0.6) - random.uniform())

    own, back = random.sometimes(0.28 * editable, write, photos.repeat(1, 2, 1, 1)).chunk(2, 1)
    back = random.sometimes(0.2 * editable, with_watermark, back)
    back = random.sometimes(0.15 * editable, _with_small_changes, back)
    opacity = random.sometimes(0.5 * editable, outline, torch.full_like(photos[:, :1], -30))
    layers = Layers(back, others, opacity)
    return layers.over(own), layers


def _with_small_changes(images: Tensor, random: BatchRandom) -> Tensor:
    """Spots of an eye's size show what lies beside them."""
    spots = 12 * (random.smooth(size_of(images), 16) - random.uniform(1.2, 2))
    return images.lerp(images.roll((-13, 9), (2, 3)), spots.sigmoid())


def distortion(size: Size, amount: float, shift: float, random: np.random.Generator) -> Homography:
    """About the centre: rotation, zoom and shear of about `amount`, and `shift` pixels."""
    angle, zoom, stretch, shear = random.normal(0, amount, 4) * [1, 1, 0.5, 0.5]
    cos, sin, centre = math.cos(angle), math.sin(angle), (np.array(size[::-1]) - 1) / 2
    matrix = np.eye(3)
    matrix[:2, :2] = math.exp(zoom) * np.array([[cos, -sin], [sin, cos]])
    matrix[:2, :2] @= [[1 + stretch, shear], [shear, 1 - stretch]]
    return translation(*centre + random.normal(0, shift, 2)) @ matrix @ translation(*-centre)


def placing_error(size: Size, random: np.random.Generator) -> Homography:
    """One homography for a whole photo is a little wrong for any part, and at times badly."""
    amount, shift = (0.1, 0.06) if random.random() < 0.25 else (0.02, 0.025)
    return distortion(size, amount, shift * min(*size, 320), random)


def render(
    layers: Layers, homographies: Homography, cells: Tensor, random: BatchRandom
) -> tuple[Tensor, Tensor]:
    """A view of each scene, and the true flow at 1 x 2 x h x w points of it.

    `homographies` are N x 3 x 3, and scene(p) = view(homography(p + flow(p))).
    """
    size, grid = size_of(layers.back), pixel_grid(size_of(layers.back), random.device)
    forth, back = (to_device(h, random.device) for h in (homographies, np.linalg.inv(homographies)))
    places, far = project(back, grid), _motion(size, random)
    near = far + (_motion(size, random) - far) * random.uniform(0.1, 0.6)
    # Real views differ in their finest detail too, by relief, light and grain.
    jitter = random.smooth(size, 4, 2) * random.uniform(-1.3, 0.9).clamp(min=0)
    front = torch.cat([layers.front, layers.opacity], 1)
    front = sample(front, places + near + jitter, padding="reflection")
    view = sample(layers.back, places + far + jitter, padding="reflection")
    view = view.lerp(front[:, :3], front[:, 3:].sigmoid())
    detail = view - blur(view)
    swapped = random.uniform(-1.5, 0.8).clamp(min=0) * (detail.roll((3, 5), (2, 3)) - detail)

    cells = cells.expand(len(view), -1, -1, -1)
    flows = [torch.zeros_like(cells)] * 2
    for _ in range(_INVERSION_ROUNDS):
        flows = [
            -sample(motion, project(forth, cells + flow), "bilinear")
            for motion, flow in zip((near, far), flows, strict=True)
        ]
    flow = torch.where(sample(layers.opacity, cells, "bilinear") > 0, flows[0], flows[1])
    return view + swapped + random.uniform(0, 0.3) * detail, flow


def _motion(size: Size, random: BatchRandom) -> Tensor:
    """N x 2 x H x W, made at a quarter of the size."""
    small, errors = (
        (size[0] // 4, size[1] // 4),
        [placing_error(size, g) for g in random.generators],
    )
    points = pixel_grid(small, random.device, 4)
    motion = project(to_device(errors, random.device), points) - points
    for spacing, reach in _RELIEF:
        motion = motion + random.smooth(small, spacing // 4, 2) * reach * random.uniform() ** 2
    return F.interpolate(motion, size, mode="bilinear")
