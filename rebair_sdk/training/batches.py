"""Cutting and degrading a batch, on the model's device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.data.reference_degradations import degrade_references
from rebair_sdk.data.synthetic_views import Layers, compose, render
from rebair_sdk.ops import (
    BatchRandom,
    blur,
    pixel_grid,
    project,
    resize,
    round_up,
    to_device,
    to_grey,
    to_rgb,
    with_channels,
)
from rebair_sdk.ops.degradations import quantize
from rebair_sdk.ops.homographies import translation
from rebair_sdk.ops.reference_batch import CELL, ReferenceBatch
from rebair_sdk.ops.tiling import Region
from rebair_sdk.refiner.aligner import STRIDE
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.dataset import LoadedScene
from rebair_sdk.training.sampling import Sampler, Window
from rebair_sdk.training.tasks import LoadedTask

_MADE = ("synthetic", "copy")
"""The references whose true flow is known."""
_SPOILED_COPIES, _SOFT_SHARE = 0.4, 0.12


class Batch(NamedTuple):
    """N crops and their R references, in 0..1."""

    task: LoadedTask
    image: Tensor
    """N x C x h x w: the backbone's input."""
    target: Tensor
    """N x 3 x H x W."""
    changed: Tensor
    """N x 1 x H x W: how the writing in the references differs from the target's."""
    references: ReferenceBatch
    is_synthetic: Tensor
    is_related: Tensor
    """Both R x 1 x 1 x 1, as floats."""
    flow: Tensor
    """R x 2 x H/4 x W/4, padded as the aligner's is: the truth, for synthetic references."""


@torch.no_grad()
def make_batch(
    scenes: Sequence[LoadedScene],
    tasks: Sequence[LoadedTask],
    config: TrainConfig,
    step: int,
    numbers: range,
) -> Batch:
    """A crop depends only on the seed, its step and its number in the run, not on its batch."""
    shared, odds = np.random.default_rng([config.seed, step]), np.array([t.weight for t in tasks])
    task, flips = tasks[shared.choice(len(tasks), p=odds / odds.sum())], shared.random(3) < 0.5
    sampler, spoils = Sampler(scenes, task, config), config.spoil_references
    device, channels, side = task.backbone.device, task.backbone.spec.channels, sampler.side
    generators = [np.random.default_rng([config.seed, step, number + 1]) for number in numbers]
    examples = list(map(sampler.draw, numbers, generators))
    references = [reference for example in examples for reference in example.references]
    owners = np.repeat(range(len(examples)), [len(example.references) for example in examples])
    kinds = np.array([reference.kind for reference in references])
    random = BatchRandom(generators, device)
    each = BatchRandom([generators[owner].spawn(1)[0] for owner in owners], device)
    crop = Region(*(sampler.margin,) * 2, *(sampler.margin + sampler.crop,) * 2)

    photos = _cut([example.target for example in examples], side, flips)
    others = _cut([example.other for example in examples], side, flips)
    views = _cut([reference.window for reference in references], side, flips)
    flip = _flip_matrix(side, flips)
    homographies = flip @ np.array([r.homography for r in references]) @ np.linalg.inv(flip)
    is_clean = np.array([spoils and not example.damaged for example in examples])
    is_made = [example.references[0].kind in _MADE for example in examples]
    target, layers = compose(photos, others, is_clean & is_made, random)
    as_referenced = layers.over(layers.back)

    height, width = round_up(crop.size, STRIDE)
    cells = pixel_grid((height // CELL, width // CELL), device, CELL) + sampler.margin
    flow = cells.new_zeros(len(owners), *cells.shape[1:])
    if len(made := np.flatnonzero(kinds == "synthetic")):
        rows, of = to_device([made, owners[made]], device)
        own = Layers(*(layer[of] for layer in layers))
        views[rows], flow[rows] = render(own, homographies[made], cells, each[made])
    if len(copied := np.flatnonzero(kinds == "copy")):
        rows, of = to_device([copied, owners[copied]], device)
        back = to_device(np.linalg.inv(homographies[copied]), device)
        views[rows], flow[rows] = as_referenced[of], project(back, cells) - cells
    owned = to_device(owners, device)
    odds = spoils * np.where(kinds == "copy", _SPOILED_COPIES, 1)
    views = each.sometimes(odds, degrade_references, views, others[owned])

    changed = to_grey(crop.of(as_referenced - target))
    # A photo that is a little softer than its references is not damaged.
    target = random.sometimes(_SOFT_SHARE * is_clean, _softened, target)
    target = quantize(with_channels(crop.of(target), channels))
    image = task.degradation(target, task.scale, random, exact=False)
    if given := {number: e.damaged for number, e in enumerate(examples) if e.damaged}:
        inputs = _cut([*given.values()], round(side / task.scale), flips)
        image[to_device([*given], device)] = with_channels(task.in_input(crop).of(inputs), channels)
    batch = ReferenceBatch(
        to_rgb(quantize(with_channels(views, channels))),
        to_device(homographies @ translation(crop.left, crop.top), device),
        views.new_full((len(views), 2), side),
        owned,
    )
    flags = np.array([np.isin(kinds, _MADE), kinds != "unrelated"], float)
    is_synthetic, is_related = to_device(flags, device)[..., None, None, None]
    return Batch(task, image, to_rgb(target), changed, batch, is_synthetic, is_related, flow)


def _softened(images: Tensor, random: BatchRandom) -> Tensor:
    return images.lerp(blur(images), random.uniform(0.2, 1))


def _cut(windows: Sequence[Window], side: int, flips: np.ndarray) -> Tensor:
    """N x 3 x side x side. Windows of one size are resized together."""
    device = windows[0].photo.device
    pixels = torch.empty(len(windows), 3, side, side, device=device)
    for own in {window.side for window in windows}:
        rows = [row for row, window in enumerate(windows) if window.side == own]
        stacked = torch.cat([windows[row].pixels() for row in rows]) / 255
        pixels[to_device(rows, device)] = resize(stacked, (side, side))
    pixels = pixels.flip((3 - np.flatnonzero(flips[:2])).tolist())
    return pixels.mT.contiguous() if flips[2] else pixels


def _flip_matrix(side: int, flips: np.ndarray) -> np.ndarray:
    """Where a square's pixels go when it is mirrored in x, in y, and about its diagonal."""
    matrix = translation(*flips[:2] * (side - 1)) @ np.diag([*(1 - 2 * flips[:2]), 1])
    return matrix[[1, 0, 2]] if flips[2] else matrix
