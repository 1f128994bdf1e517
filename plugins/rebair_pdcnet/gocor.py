"""GOCor (Truong et al., 2020): correlation with filters that are fitted to the target.

Each target feature becomes a filter that answers 1 at its own position and about 0 elsewhere.
Features are C x h x w, of one image. Names are those of the published checkpoint.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops import pixel_grid, size_of

RADIUS = 4
WINDOW = 2 * RADIUS + 1
_GLOBAL_STEPS, _LOCAL_STEPS, _GLOBAL_DAMPING = 3, 7, 0.1
_CELLS_AT_ONCE = 128


def _neighbourhoods(features: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """For a few cells at a time, in row-major order: n x 81 x C, zero outside the map."""
    height, width = features.shape[1:]
    padded = F.pad(features, (RADIUS,) * 4).permute(1, 2, 0).contiguous()
    index = torch.arange(padded.shape[0] * padded.shape[1], device=features.device).view(
        padded.shape[:2]
    )
    corners, window = index[:height, :width].reshape(-1, 1), index[:WINDOW, :WINDOW].flatten()
    for start in range(0, height * width, _CELLS_AT_ONCE):
        cells = slice(start, start + _CELLS_AT_ONCE)
        yield cells, F.embedding(corners[cells] + window, padded.flatten(0, 1))


def local_correlation(filters: Tensor, source: Tensor) -> Tensor:
    """K x C x h x w filters against C x h x w: K x 81 x h x w, as means over the channels."""
    columns = filters.flatten(2).permute(2, 1, 0).contiguous()
    scores = torch.cat([around @ columns[cells] for cells, around in _neighbourhoods(source)])
    return (scores / len(source)).permute(2, 1, 0).unflatten(2, source.shape[1:])


class _Objective(nn.Module):
    """What the scores on the target should be, as learned functions of distance."""

    def __init__(self) -> None:
        super().__init__()
        self.log_step_length, self.filter_reg = (nn.Parameter(torch.zeros(1)) for _ in range(2))
        self.label_map_predictor = nn.Conv2d(10, 1, 1, bias=False)
        self.spatial_weight_predictor = nn.Conv2d(10, 1, 1, bias=False)
        self.target_mask_predictor = nn.Sequential(nn.Conv2d(10, 1, 1, bias=False))

    def profiles(self, distance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The label, the weight, and the slope for negative scores; knots are half a cell apart."""
        knots = torch.arange(10, device=distance.device)
        hats = (1 - ((2 * distance[..., None]).clamp(max=9) - knots).abs()).relu()
        layers = self.label_map_predictor, self.spatial_weight_predictor, self.target_mask_predictor
        label, weight, slope = (hats @ next(layer.parameters()).flatten() for layer in layers)
        return label, weight, slope.sigmoid()

    @property
    def decay(self) -> Tensor:
        return self.filter_reg.square().clamp(min=1e-10)


def _misfit(scores: Tensor, profiles: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The objective's gradient with respect to the scores, and the slope that each score is on."""
    label, weight, slope = profiles
    gain = weight * ((1 - slope) / 2 * scores.sign() + (1 + slope) / 2)
    return gain * (gain * scores - weight * label), gain


class LocalGoCor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filter_initializer = nn.ParameterDict({"scaling": torch.ones(1)})
        self.filter_optimizer = _Objective()

    def forward(self, target: Tensor) -> Tensor:
        """C x h x w filters for `local_correlation`. Each cell's is fitted on its own."""
        objective, channels = self.filter_optimizer, len(target)
        offsets = pixel_grid((WINDOW, WINDOW), target.device)[0].flatten(1) - RADIUS
        profiles, decay = objective.profiles(offsets.norm(dim=0)), objective.decay / channels**2
        start = self.filter_initializer["scaling"] * target / (target.square().mean(0) + 1e-6)
        filters = start.flatten(1).T[:, None].contiguous()
        for cells, around in _neighbourhoods(target / channels):
            for _ in range(_LOCAL_STEPS):
                misfit, gain = _misfit(filters[cells] @ around.mT, profiles)
                gradient = misfit @ around + decay * filters[cells]
                size = gradient.square().sum(2, keepdim=True)
                fit = (gain * (gradient @ around.mT)).square().sum(2, keepdim=True)
                curvature = fit + decay * size
                filters[cells] -= (
                    objective.log_step_length.exp() * size / curvature.clamp(min=1e-8) * gradient
                )
        return filters[:, 0].T.reshape(target.shape)


class _GlobalObjective(_Objective):
    def __init__(self) -> None:
        super().__init__()
        self.reg_layer = nn.ParameterDict(
            {"weight1": torch.zeros(16, 1, 3, 3), "weight2": torch.zeros(16, 16, 3, 3)}
        )

    def roughness(self, scores: Tensor) -> Tensor:
        """A learned 4-D convolution of hw x h x w scores, over the source and then the target."""
        over_source = F.conv2d(scores[:, None], self.reg_layer["weight1"], padding=1)
        return F.conv2d(_swapped(over_source), self.reg_layer["weight2"], padding=1)

    def roughness_adjoint(self, values: Tensor) -> Tensor:
        over_target = F.conv_transpose2d(values, self.reg_layer["weight2"], padding=1)
        return F.conv_transpose2d(_swapped(over_target), self.reg_layer["weight1"], padding=1)[:, 0]


def _swapped(volume: Tensor) -> Tensor:
    """hw x C x h x w, with the positions of the batch and of the map exchanged."""
    return volume.flatten(2).transpose(0, 2).unflatten(2, volume.shape[2:])


class GlobalGoCor(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.filter_initializer = nn.ParameterDict(
            {"target_fg": torch.ones(channels), "target_bg": torch.zeros(channels)}
        )
        self.filter_optimizer = _GlobalObjective()

    def forward(self, target: Tensor, source: Tensor) -> Tensor:
        """For two maps of one size, hw x h x w: a channel for each cell of the source."""
        objective, size = self.filter_optimizer, size_of(target)
        cells, others = target.flatten(1).T, source.flatten(1).T
        grid = pixel_grid(size, target.device)[0].flatten(1)
        profiles = objective.profiles((grid[:, :, None] - grid[:, None]).norm(dim=0))

        def roughness(filters: Tensor) -> Tensor:
            return objective.roughness((filters @ others.T).unflatten(1, size))

        filters = self._start(cells)
        for _ in range(_GLOBAL_STEPS):
            misfit, gain = _misfit(filters @ cells.T, profiles)
            smoothing = objective.roughness_adjoint(roughness(filters)).flatten(1) @ others
            gradient = misfit @ cells + objective.decay * filters + smoothing
            length = gradient.square().sum()
            fit = (gain * (gradient @ cells.T)).square().sum()
            curvature = fit + roughness(gradient).square().sum() + objective.decay * length
            curvature = curvature.clamp(min=1e-8) + _GLOBAL_DAMPING * length
            filters = filters - objective.log_step_length.exp() * length / curvature * gradient
        return (others @ filters.T).unflatten(1, size)

    def _start(self, cells: Tensor) -> Tensor:
        """Filters that answer `target_fg` to their own cell and `target_bg` to the mean one."""
        own, rest = self.filter_initializer["target_fg"], self.filter_initializer["target_bg"]
        mean = cells.mean(0)
        ff, fb, bb = cells.square().sum(1, keepdim=True), cells @ mean[:, None], mean.square().sum()
        mixed = (own * bb - rest * fb) * cells - (own * fb - rest * ff) * mean
        return mixed / (ff * bb - fb**2).clamp(min=1e-6)
