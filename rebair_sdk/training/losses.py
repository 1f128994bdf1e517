"""What an add-on learns from. docs/training.md explains the terms."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk import ops
from rebair_sdk.ops import size_of, to_grey
from rebair_sdk.ops.reference_batch import CELL
from rebair_sdk.refiner.addon import RefinerOutput
from rebair_sdk.refiner.aligner import Alignment
from rebair_sdk.training.batches import Batch

# The weights of the terms, against 1 for the result's error.
_EARLIER_STAGES, _HARM, _COPYING, _UNRELATED_USE = 0.4, 1.5, 14, 0.02
_TEXTURE_OF_ROUNDS, _TEXTURE_OF_STAGES, _FLOW = 0.06, 0.25, 0.05
_LUMA_SHARE = 0.55
_SMALLEST_ERROR, _SMALLEST_TEXTURE = 2e-5, 2e-3
"""They keep blank crops from counting for more than the others."""
_EXPLAINED_SHARE = 0.3
"""Of the target's texture: a flow that explains this much stands in for the true one."""


def _squared_error(image: Tensor, goal: Tensor) -> Tensor:
    error = image - goal
    return error.square().mean(1, True).lerp(to_grey(error).square(), _LUMA_SHARE)


def _mean(planes: Tensor) -> Tensor:
    return planes.mean((1, 2, 3), keepdim=True)


def _patches(planes: Tensor) -> Tensor:
    return F.avg_pool2d(planes, 8, 4)


def image_loss(
    refined: RefinerOutput, restored: Tensor, batch: Batch, kind: str, penalizes: bool = True
) -> Tensor:
    """`rmse` is relative to the backbone's error, so that each crop counts as it does in dB."""
    # Or it would learn to sharpen by guessing, and to credit any reference with that.
    related = batch.references.sum_by_image(batch.is_related, len(restored)) > 0
    goal = batch.target.where(related, restored)
    if kind == "l1":
        return (refined.image - goal).abs().mean()
    before, after = (_squared_error(x, batch.target) for x in (restored, refined.image))
    unit = (_mean(before) + _SMALLEST_ERROR).sqrt()
    *earlier, last = ((_mean(_squared_error(x, goal)) + 1e-6).sqrt() for x in refined.images)
    fit = ((last + _EARLIER_STAGES * sum(earlier)) / unit).mean()
    harm = ((_patches(after) + 1e-5).sqrt() - (_patches(before) + 1e-5).sqrt()).relu()
    towards = _patches(to_grey(refined.image - restored) * batch.changed).relu()
    copying = towards / (_patches(batch.changed.square()) + 1e-4).sqrt()
    # The add-on could attend to an unrelated photo and then ignore it, and `usage` would mislead.
    unrelated = _UNRELATED_USE * (_mean(refined.usage) * (1 - batch.is_related)).sum() / len(goal)
    return fit + penalizes * ((_mean(_HARM * harm + _COPYING * copying) / unit).mean() + unrelated)


def alignment_loss(alignments: list[Alignment], batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the best known flow, and where it is known: R x 1 x H/4 x W/4."""
    references, size = batch.references, size_of(batch.target)
    grey, grid = to_grey(references.pixels), ops.pixel_grid(size, batch.target.device)

    def detail(planes: Tensor) -> Tensor:
        return planes - ops.blur(ops.blur(planes))

    def by_cell(planes: Tensor) -> Tensor:
        return ops.blur(F.avg_pool2d(planes, CELL, ceil_mode=True))

    wanted = references.for_each(detail(to_grey(batch.target)))
    energy = by_cell(wanted.square()) + 1e-6

    def explained(points: Tensor) -> Tensor:
        """Real views have no true flow, but a good warp explains the target's texture."""
        points = points[..., : size[0], : size[1]]
        found = detail(ops.sample(grey, points)) * references.holds(points)
        shared, own = by_cell(torch.cat([wanted * found, found.square()], 1)).split(1, 1)
        return shared * shared.abs() / (own + 1e-6)

    def unexplained(part: Tensor) -> Tensor:
        left = _mean(((energy - part).clamp(min=0) + 1e-6).sqrt())
        return (batch.is_related * left / (_mean(energy.sqrt()) + _SMALLEST_TEXTURE)).mean()

    early = [flow for alignment in alignments for flow in alignment.rounds[:-1]]
    late = [alignment.flow for alignment in alignments]
    dense = [ops.upsample(flow, CELL)[..., : size[0], : size[1]] + grid for flow in early]
    rounds = [explained(ops.project(references.homographies, points)) for points in dense]
    stages = [
        explained(alignment.points) for alignment in alignments if alignment.points is not None
    ]
    terms = [_TEXTURE_OF_ROUNDS * unexplained(part) for part in rounds]
    terms += [_TEXTURE_OF_STAGES * unexplained(part) for part in stages]

    with torch.no_grad():
        truth = batch.flow.where(batch.is_synthetic > 0, late[-1])
        cells = ops.pixel_grid(size_of(truth), truth.device, CELL)
        exists = references.holds(ops.project(references.homographies, cells + truth))
        exists = exists & ops.inside(cells, size)
        share = ops.pad_to(ops.blur(ops.blur(stages[-1] / energy)), size_of(truth))
        sure = exists * batch.is_synthetic
        known = sure.maximum(exists * (share > _EXPLAINED_SHARE) * batch.is_related)
    for flows, weights in ((early, known), (late, sure)):
        terms += [_FLOW * ops.flow_loss(flow, truth, weights, 0.2) for flow in flows]
    return torch.stack(terms).sum(), truth, known
