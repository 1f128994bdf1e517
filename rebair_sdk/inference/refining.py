"""Around the pipeline: at what size references are used, and how much of their detail is kept."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.inference.consistency import consistency
from rebair_sdk.inference.coverage import faded
from rebair_sdk.inference.deconvolution import LARGEST_RADIUS, blur_radius, deconvolution
from rebair_sdk.inference.faint_changes import LEAST_ENLARGEMENT, share_of_change
from rebair_sdk.inference.masks import on_cells
from rebair_sdk.inference.network_runner import RunNetwork
from rebair_sdk.inference.pipeline import Pipeline, PipelineOutput
from rebair_sdk.inference.resolution import reductions
from rebair_sdk.ops import resize, scaled, size_of
from rebair_sdk.references.storage import Reference
from rebair_sdk.utils.validation import check_finite

Photos = Sequence[Sequence[Reference]]
"""A list for each image."""

_FINE_SHARE = 0.5
"""Of what is finer than the true resolution. The input cannot place it exactly."""


def refine(
    pipeline: Pipeline,
    run: RunNetwork,
    photos: Photos,
    strength: float,
    mask: Tensor | None,
    keeps_usage: bool,
) -> PipelineOutput:
    """`mask` is 1 or N x 1 x h x w. Where it is true, the result is the backbone's."""
    factors = (pipeline.track.reductions if pipeline.track else reductions)(pipeline.images)
    if max(factors) == 1 or pipeline.track:
        return _refine(pipeline, run, photos, strength, mask, keeps_usage, factors[0])
    masks = (
        [None] * len(factors) if mask is None else mask.expand(len(factors), -1, -1, -1).split(1)
    )
    outputs = [
        _refine(pipeline._replace(images=image), run, [own], strength, marked, keeps_usage, factor)
        for image, own, marked, factor in zip(
            pipeline.images.split(1), photos, masks, factors, strict=True
        )
    ]
    return outputs[0]._replace(
        restored=torch.cat([one.restored for one in outputs]),
        image=torch.cat([one.image for one in outputs]),
        coverage=torch.cat([one.coverage for one in outputs if one.coverage is not None]),
    )


def _refine(
    pipeline: Pipeline,
    run: RunNetwork,
    photos: Photos,
    strength: float,
    mask: Tensor | None,
    keeps_usage: bool,
    factor: int,
) -> PipelineOutput:
    images, size = pipeline.images, pipeline.size
    output, radius = _from_true_resolution(pipeline, run, photos, factor, keeps_usage)
    assert output.coverage is not None
    restored, covered, cells = output.restored, output.coverage, size_of(output.coverage)
    allowed = None if mask is None else 1 - on_cells(mask.to(covered.device), cells)
    kept = faded(covered) if allowed is None else faded(covered * allowed) * allowed
    agrees = consistency(images, restored, output.image)
    kept = kept * F.interpolate(agrees, cells, mode="bilinear", antialias=True)
    if keeps_usage:
        output.usage.copy_(output.usage * kept[0].cpu())
    if pipeline.scale < LEAST_ENLARGEMENT:
        kept = kept * share_of_change(restored, output.image)
    image = output.image.lerp_(restored, F.interpolate(1 - kept, size, mode="bilinear"))

    reduced = scaled(size_of(images), 1 / max(math.ceil(radius / LARGEST_RADIUS), 1))
    recovered = deconvolution(images, restored, image, min(reduced, size))
    if strength != 1:
        image = restored.lerp(image, strength)
    if recovered is not None:
        if allowed is not None:
            recovered *= F.interpolate(faded(allowed) * allowed, size, mode="bilinear")
        image += recovered.mul_(strength)
    return output._replace(image=image, recovered=recovered)


def _from_true_resolution(
    pipeline: Pipeline, run: RunNetwork, photos: Photos, factor: int, keeps_usage: bool
) -> tuple[PipelineOutput, float]:
    """Undo a wide blur where it spans few pixels, and then enlarge that with the references.

    Also gives the blur's radius in the input's pixels, or 0 if that was not measured.
    """
    radius = 0.0
    if factor > 1:
        size = scaled(size_of(pipeline.images), 1 / factor)
        track = pipeline.track and pipeline.track.reduced(pipeline.size, size)
        small = pipeline._replace(images=resize(pipeline.images, size), size=size, track=track)
        coarse = small.run(run, photos, False)
        radius = factor * blur_radius(small.images, coarse.restored, coarse.image)
    if radius <= LARGEST_RADIUS:
        return pipeline.run(run, photos, keeps_usage), radius
    output = pipeline._replace(images=coarse.image.clamp(0, 1)).run(run, photos, keeps_usage)
    restored = pipeline.backbone.at_size(pipeline.images, pipeline.size)
    check_finite(restored, f"The result of {pipeline.backbone.name}")
    image = output.restored.lerp(output.image, _FINE_SHARE)
    return output._replace(restored=restored, image=image), radius
