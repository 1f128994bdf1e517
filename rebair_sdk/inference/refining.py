"""Around the pipeline: at what size references are used, and how much of their detail is kept."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.inference.consistency import consistency
from rebair_sdk.inference.coverage import faded
from rebair_sdk.inference.masks import on_cells
from rebair_sdk.inference.network_runner import RunNetwork
from rebair_sdk.inference.pipeline import Pipeline, PipelineOutput
from rebair_sdk.inference.resolution import reductions
from rebair_sdk.ops import resize, scaled, size_of
from rebair_sdk.references.storage import Reference
from rebair_sdk.utils.validation import check_finite

Photos = Sequence[Sequence[Reference]]
"""A list for each image."""

_LEAST_CHANGE = 0.3 / 255
"""As RMS. If references do less to the reduced photo, they do not fit it."""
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
        output = _from_true_resolution(pipeline, run, photos, factors[0], keeps_usage)
    else:
        outputs = [
            _from_true_resolution(pipeline._replace(images=image), run, [own], factor, keeps_usage)
            for image, own, factor in zip(pipeline.images.split(1), photos, factors, strict=True)
        ]
        output = outputs[0]._replace(
            restored=torch.cat([one.restored for one in outputs]),
            image=torch.cat([one.image for one in outputs]),
            coverage=torch.cat([one.coverage for one in outputs if one.coverage is not None]),
        )
    assert output.coverage is not None
    cells, covered = size_of(output.coverage), output.coverage
    if mask is not None:
        allowed = 1 - on_cells(mask.to(covered.device), cells)
        kept = faded(covered * allowed) * allowed
    else:
        kept = faded(covered)
    agrees = consistency(pipeline.images, output.restored, output.image)
    kept = kept * F.interpolate(agrees, cells, mode="bilinear", antialias=True)
    if keeps_usage:
        output.usage.copy_(output.usage * kept[0].cpu())
    dropped = F.interpolate(1 - strength * kept, pipeline.size, mode="bilinear")
    return output._replace(image=output.image.lerp_(output.restored, dropped))


def _from_true_resolution(
    pipeline: Pipeline, run: RunNetwork, photos: Photos, factor: int, keeps_usage: bool
) -> PipelineOutput:
    """Undo a wide blur where it spans few pixels, and then enlarge that with the references."""
    size = scaled(size_of(pipeline.images), 1 / factor)
    track = pipeline.track and pipeline.track.reduced(pipeline.size, size)
    small = pipeline._replace(images=resize(pipeline.images, size), size=size, track=track)
    coarse = small.run(run, photos, 1, False) if factor > 1 else None
    if not coarse or (coarse.image - coarse.restored).square().mean() < _LEAST_CHANGE**2:
        return pipeline.run(run, photos, 1, keeps_usage)
    output = pipeline._replace(images=coarse.image.clamp(0, 1)).run(run, photos, 1, keeps_usage)
    restored = pipeline.backbone.at_size(pipeline.images, pipeline.size)
    check_finite(restored, f"The result of {pipeline.backbone.name}")
    return output._replace(restored=restored, image=output.restored.lerp(output.image, _FINE_SHARE))
