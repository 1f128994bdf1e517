"""What the photo itself says of an update, which has only seen simulated damage."""

from collections.abc import Callable

import torch
from torch import Tensor

from rebair_srtta.crops import tiles
from rebair_srtta.method import Observation

Restore = Callable[[Tensor], Tensor]
"""N x C x H x W in 0..1 to its restoration, at the same size."""

_TILES_EACH_WAY, _PROBE = 4, 0.5
_CAMERA_VARIANCES = (0.75, 2.5)
"""The truth may be this many times the estimate: texture adds to it, and blotches escape it."""
_LEAST_SHARE, _LEAST_REMOVED = 0.3, 0.95
_LEAST_CHANGE = 1 / 255
"""A smaller one is hardly seen, and is as likely to come from a false alarm."""
_SHARPENING_SHARE = 0.85
"""The blur that was found includes the scene's own softness, and too much sharpening rings."""
_KNOWN_NOISE = 0.4
"""A model that takes out this much of the deviation was trained for such noise."""


@torch.no_grad()
def removes_camera_noise(restore: Restore, observation: Observation) -> bool:
    """Seconds of training on a guess at that noise do not beat such a model."""
    if observation.damage.kinds - {"jpeg"} != {"camera"}:
        return False
    photo = tiles(observation.image, _TILES_EACH_WAY)
    noise = observation.damage.noise_like(photo, observation.random)
    return bool((photo - restore(photo)).norm() > _KNOWN_NOISE * noise.norm())


@torch.no_grad()
def share_borne_out(before: Restore, after: Restore, observation: Observation) -> float:
    """How much of the way from `before` to `after` to go, in 0..1."""
    damage, photo = observation.damage, tiles(observation.image, _TILES_EACH_WAY)
    old, new = before(photo), after(photo)
    if (new - old).square().mean().sqrt() < _LEAST_CHANGE:
        return 0
    if damage.kinds - {"jpeg"} != {"camera"} and damage.kinds != {"noise"}:
        # To take less out than the backbone does is to forget damage that was not recognised.
        if (photo - new).norm() < _LEAST_REMOVED * (photo - old).norm():
            return 0
        return _SHARPENING_SHARE if damage.kinds - {"jpeg"} == {"blur"} else 1
    # The best share is <change, clean - old> / |change|^2, and clean is photo - noise. Stein's
    # lemma gives <change, noise> from how the change follows more noise of the same kind.
    change, more = new - old, _PROBE * damage.noise_like(photo, observation.random)
    answer = after(photo + more) - before(photo + more) - change
    with_photo, with_noise = (change * (photo - old)).sum(), (answer * more).sum() / _PROBE**2

    def best(variance: float) -> float:
        return float((with_photo - variance * with_noise) / change.square().sum())

    if "noise" in damage.kinds:
        # Its strength is known well. The whole way gains wherever the best share is over half.
        return float(best(1) > 0.5)
    share = min(1, *map(best, _CAMERA_VARIANCES))
    return share if share >= _LEAST_SHARE else 0
