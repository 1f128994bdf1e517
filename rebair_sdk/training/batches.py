"""Cutting, degrading and restoring a batch, on the model's device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk import synthetic_views
from rebair_sdk.matching.batch import CELL, ReferenceBatch
from rebair_sdk.matching.geometry import translation
from rebair_sdk.ops import BatchRandom, pixel_grid, to_device
from rebair_sdk.ops.degradations import quantize
from rebair_sdk.pixels import resize, round_up, to_grey, to_rgb, with_channels
from rebair_sdk.refiner.aligner import STRIDE
from rebair_sdk.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.dataset import LoadedScene
from rebair_sdk.training.sampling import Sampler, Window
from rebair_sdk.training.tasks import LoadedTask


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


def make_batches(
    scenes: Sequence[LoadedScene],
    tasks: Sequence[LoadedTask],
    config: TrainConfig,
    step: int,
    parts: Sequence[range],
) -> Iterator[Batch]:
    """A crop depends only on the seed, the step and its number, however a step is divided."""
    random, odds = np.random.default_rng([config.seed, step]), np.array([t.weight for t in tasks])
    task, flips = tasks[random.choice(len(tasks), p=odds / odds.sum())], random.random(3) < 0.5
    for part in parts:
        generators = [np.random.default_rng([config.seed, step, number + 1]) for number in part]
        yield _batch(
            Sampler(scenes, task, config), task, part, generators, flips, config.spoil_references
        )


@torch.no_grad()
def _batch(
    sampler: Sampler,
    task: LoadedTask,
    numbers: range,
    generators: list[np.random.Generator],
    flips: np.ndarray,
    degrades_references: bool,
) -> Batch:
    device, channels, side = task.backbone.device, task.backbone.spec.channels, sampler.side
    examples = list(map(sampler.draw, numbers, generators))
    references = [reference for example in examples for reference in example.references]
    owners = np.repeat(range(len(examples)), [len(example.references) for example in examples])
    kinds = np.array([reference.kind for reference in references])
    random = BatchRandom(generators, device)
    each = BatchRandom([generators[owner].spawn(1)[0] for owner in owners], device)
    crop = Region(*(sampler.margin,) * 2, *(sampler.margin + sampler.crop,) * 2)

    windows = (
        [e.target for e in examples] + [e.other for e in examples] + [r.window for r in references]
    )
    photos, others, views = _cut_all(windows, side, flips).split(
        [len(examples)] * 2 + [len(owners)]
    )
    flip = _flip_matrix(side, flips)
    homographies = flip @ np.array([r.homography for r in references]) @ np.linalg.inv(flip)
    editable = [
        degrades_references and not e.damaged and e.references[0].kind == "synthetic"
        for e in examples
    ]
    target, layers = synthetic_views.compose(photos, others, np.array(editable), random)

    height, width = round_up(crop.size, STRIDE)
    cells = pixel_grid((height // CELL, width // CELL), device, CELL) + sampler.margin
    flow = cells.new_zeros(len(owners), *cells.shape[1:])
    if len(made := np.flatnonzero(kinds == "synthetic")):
        rows, of = to_device([made, owners[made]], device)
        scenes = synthetic_views.Layers(*(layer[of] for layer in layers))
        views[rows], flow[rows] = synthetic_views.render(
            scenes, homographies[made], cells, each[made]
        )
    owned = to_device(owners, device)
    if degrades_references:
        views = synthetic_views.degrade_references(views, others[owned], each)

    changed = to_grey(crop.of(layers.over(layers.back) - target))
    target = quantize(with_channels(crop.of(target), channels))
    image = task.degradation(target, task.scale, random, exact=False)
    if given := {number: e.damaged for number, e in enumerate(examples) if e.damaged}:
        inputs = _cut_all([*given.values()], round(side / task.scale), flips)
        image[to_device([*given], device)] = with_channels(task.in_input(crop).of(inputs), channels)
    batch = ReferenceBatch(
        to_rgb(quantize(with_channels(views, channels))),
        to_device(homographies @ translation(crop.left, crop.top), device),
        views.new_full((len(views), 2), side),
        owned,
    )
    flags = np.array([kinds == "synthetic", kinds != "unrelated"], float)
    is_synthetic, is_related = to_device(flags, device)[..., None, None, None]
    return Batch(task, image, to_rgb(target), changed, batch, is_synthetic, is_related, flow)


def _cut_all(windows: Sequence[Window], side: int, flips: np.ndarray) -> Tensor:
    """N x 3 x side x side. Windows of one size are resized together."""
    device = windows[0].photo.device
    pixels = torch.empty(len(windows), 3, side, side, device=device)
    for own in {window.side for window in windows}:
        rows = [row for row, window in enumerate(windows) if window.side == own]
        stacked = torch.cat([_cut(*windows[row]) for row in rows]) / 255
        pixels[to_device(rows, device)] = resize(stacked, (side, side))
    pixels = pixels.flip(
        [axis for axis, flips_it in zip((3, 2), flips[:2], strict=True) if flips_it]
    )
    return pixels.mT.contiguous() if flips[2] else pixels


def _cut(photo: Tensor, top: int, left: int, side: int) -> Tensor:
    """A square of 1 x C x H x W, which is mirrored beyond its edges."""
    for axis, start in ((2, top), (3, left)):
        length = photo.shape[axis]
        if 0 <= start <= length - side:
            photo = photo.narrow(axis, start, side)
        else:
            phase = torch.arange(start, start + side, device=photo.device) % (2 * length)
            photo = photo.index_select(axis, phase.minimum(2 * length - 1 - phase))
    return photo


def _flip_matrix(side: int, flips: np.ndarray) -> np.ndarray:
    """Where a square's pixels go when it is mirrored in x, in y, and about its diagonal."""
    matrix = translation(*flips[:2] * (side - 1)) @ np.diag([*(1 - 2 * flips[:2]), 1])
    return matrix[[1, 0, 2]] if flips[2] else matrix
