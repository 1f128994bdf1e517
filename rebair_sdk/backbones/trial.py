"""Trying a model on small inputs."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.backbones.frozen import FrozenModel
from rebair_sdk.io import read_photo
from rebair_sdk.ops.colour import to_grey, with_channels
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size
from rebair_sdk.ops.tiling import Region
from rebair_sdk.samples import LEFT

TRIAL_SIDE = 32
"""Quick for the largest models, and a multiple of most windows and strides."""
_EDGE = 2
"""Input pixels that are not scored, since each model's padding shows there."""
_NOISE = 25 / 255
"""For a model that does not enlarge. Denoisers gain on it, whatever strength they were made for."""

_LEAST_CORRELATION = 0.5
_MOST_OUT_OF_RANGE = 0.2
"""Of the values. These two tell a picture in other colours from rubbish."""
_LEAST_CHANGE = 0.01
"""Below this RMS, the output is only the model's global skip."""


class TrialResult(NamedTuple):
    gain: float
    """In dB over the degraded input, enlarged by bicubic."""
    is_picture: bool
    """It shows the photo, if in other colours."""
    changes_detail: bool
    """It differs from an interpolation in detail and not in colour, unlike an untrained model."""


def trial_image(channels: int, size: int | Size, device: torch.device) -> Tensor:
    """1 x C x H x W of uniform noise, the same each time."""
    size = (size, size) if isinstance(size, int) else size
    return torch.rand(1, channels, *size, generator=torch.Generator().manual_seed(0)).to(device)


def trial_photo(channels: int, size: Size, device: torch.device) -> Tensor:
    """1 x C x H x W in 0..1."""
    return with_channels(resize(_sample(), size), channels).to(device, copy=True)


@cache
def _sample() -> Tensor:
    with torch.inference_mode(False):
        return read_photo(LEFT)


@torch.no_grad()
def try_on_photo(model: FrozenModel) -> TrialResult | None:
    """None if the model cannot run on it, which its first real call will then explain."""
    side = TRIAL_SIDE if model.scale > 1 or model.spec.max_size else 2 * TRIAL_SIDE
    size = side * model.scale, side * model.scale
    target = trial_photo(model.spec.channels, size, torch.device("cpu"))
    image = resize(target, (side, side))
    if model.scale == 1:
        image = image + _NOISE * torch.randn(
            image.shape, generator=torch.Generator().manual_seed(0)
        )
    image = image.clamp(0, 1)
    try:
        output = model(image.to(model.device), size).cpu()
    except Exception:  # Each model has its own way to reject an input.
        return None
    if output.shape != target.shape or not output.isfinite().all():
        return TrialResult(-math.inf, is_picture=False, changes_detail=False)
    inner = Region(0, 0, *size).grown(-_EDGE * model.scale)
    output, target = inner.of(output), inner.of(target)
    skips = (F.interpolate(image, size, mode=mode) for mode in ("nearest", "bilinear", "bicubic"))
    change = min((output - inner.of(skip) for skip in skips), key=_rms)
    greys = torch.stack([to_grey(output).flatten(), to_grey(target).flatten()])
    out_of_range = ((output - 0.5).abs() > 0.6).float().mean()
    return TrialResult(
        gain=20 * math.log10(_rms(inner.of(resize(image, size)) - target) / _rms(output - target)),
        is_picture=bool(
            greys.corrcoef()[0, 1].abs() > _LEAST_CORRELATION and out_of_range < _MOST_OUT_OF_RANGE
        ),
        changes_detail=_rms(change) > max(_LEAST_CHANGE, 2 * _rms(resize(change, (8, 8)))),
    )


def _rms(values: Tensor) -> float:
    return float(values.double().square().mean().sqrt())
