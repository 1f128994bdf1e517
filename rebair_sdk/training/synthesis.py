"""Making a second view of a photo that has none. Images are 1 x 3 x H x W in 0..1."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.degradations import Degradation
from rebair_sdk.matching.geometry import translation
from rebair_sdk.ops import inside, pixel_grid, project, sample
from rebair_sdk.pixels import Size, size_of, to_grey

Random = np.random.Generator


def another_view(photo: Tensor, other: Tensor, random: Random) -> Tensor:
    """As if the camera had moved: perspective, parallax, light and grain all differ.

    `other` is an unrelated photo, which shows where `photo` ends.
    """
    size = size_of(photo)
    points = project(_random_homography(size, random), pixel_grid(size))
    # Depth: a few layers with sharp edges, and relief within them.
    depth = (_smooth_noise(size, 120, random) * 1.5).round() * random.uniform(0, 6)
    depth += _smooth_noise(size, 60, random) * random.uniform(0, 2)
    depth += _smooth_noise(size, 10, random) * random.uniform(0, 0.5)
    angle = random.uniform(0, 2 * math.pi)
    points += depth * torch.tensor([math.cos(angle), math.sin(angle)]).view(2, 1, 1)
    view = torch.where(inside(points, size), sample(photo, points), F.interpolate(other, size))
    view = relit(view * (1 + random.uniform(0, 0.15) * _smooth_noise(size, 50, random)), random)
    return Degradation("noise:0-4,jpeg:70-98")(changed(view, other, random), 1, random)


def roughened(reference: Tensor, other: Tensor, random: Random) -> Tensor:
    """Now and then, spoil a reference in one of the ways that users' references are spoilt."""
    draw = random.random()
    if draw < 0.05:
        return Degradation("blur:0.6-4")(reference, 1, random)
    if draw < 0.13:
        return Degradation("noise:3-70")(reference, 1, random)
    if draw < 0.15:
        return Degradation("jpeg:15-60")(reference, 1, random)
    if draw < 0.20:
        return changed(reference, other, random)
    return relit(reference, random) if draw < 0.30 else reference


def relit(image: Tensor, random: Random) -> Tensor:
    """Another exposure, contrast, saturation and white balance."""
    image = torch.lerp(
        to_grey(image), image, 0.0 if random.random() < 0.05 else random.uniform(0.7, 1.2)
    )
    gains = torch.tensor(np.exp(random.normal(0, 0.2) + random.normal(0, 0.06, 3))).float()
    return (image.clamp(0, 1) ** math.exp(random.normal(0, 0.15)) * gains.view(3, 1, 1)).clamp(0, 1)


def changed(image: Tensor, other: Tensor, random: Random) -> Tensor:
    """Patches of another photo stand for things that came or went."""
    size = size_of(image)
    patches = _smooth_noise(size, int(random.integers(20, 100)), random) > random.uniform(1, 2)
    return torch.where(patches, F.interpolate(other, size), image)


def _random_homography(size: Size, random: Random) -> np.ndarray:
    angle, zoom = random.normal(0, 0.1), math.exp(random.normal(0, 0.15))
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [*random.normal(0, 0.15, 2) / max(size), 1]])
    centre = np.array(size[::-1]) / 2
    return translation(*centre * (1 + random.normal(0, 0.15, 2))) @ matrix @ translation(*-centre)


def _smooth_noise(size: Size, spacing: int, random: Random) -> Tensor:
    knots = random.standard_normal((1, 1, size[0] // spacing + 2, size[1] // spacing + 2))
    return F.interpolate(torch.tensor(knots).float(), size, mode="bicubic")
