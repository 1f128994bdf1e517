"""Restoring one frame after another, with the work on each carried to the next."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.inference.masks import Mask, read_mask
from rebair_sdk.inference.pipeline import PipelineOutput
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.inference.tracking import Track
from rebair_sdk.ops.sizes import Size
from rebair_sdk.references.reading import References, for_each_image
from rebair_sdk.utils.validation import check_finite, check_strength
from rebair_sdk.video.motion import MotionEstimator, chained

_KEY_FRAME_EVERY = 6
"""At the latest. Only matching finds what comes into view at another depth."""
_LEAST_USE_KEPT = 0.85
"""A key frame that uses its references less than the frame before has failed to find them."""
_MOST_DRIFT = {"flow": 80, "placing": 16}
"""In pixels since the key frame, by what is carried: within a crop's margin or a matcher's reach"""
_MOST_AT_ONCE = 5
"""Frames in a batch. All start from the frame before it, so the last starts least well."""
_PIXELS_AT_ONCE = {"cpu": 500_000, "gpu": 12_000_000}
_FEWEST_FOR_AN_ADAPTATION = 24
"""Frames. Flashes and quick cuts would otherwise each take the time of an adaptation."""
_LEAST_CONTRAST = 0.03
"""A fade from black shows no damage to adapt to."""


class Restored(NamedTuple):
    image: Tensor
    """1 x C x H x W on the restorer's device, unclamped."""
    is_cut: bool
    use: float
    """The share of the picture that references reach."""


class _Batch(NamedTuple):
    frames: list[Tensor]
    motions: list[Tensor]
    """From each frame to the one before the batch."""
    is_key: bool = False
    """A key frame comes alone."""
    is_cut: bool = False


class FrameRestorer:
    """For frames whose results have `size`, and whose colours have the ICC `profile`."""

    def __init__(
        self,
        restorer: Restorer,
        references: References,
        size: Size,
        strength: float = 1,
        mask: Mask | None = None,
        profile: bytes | None = None,
    ) -> None:
        check_strength(strength)
        self._restorer, self._size, self._strength = restorer, size, strength
        self._photos = [photo for _, photo in for_each_image(references, 1)[0]]
        self._mask, self._profile = None if mask is None else read_mask(mask, size), profile

    @torch.no_grad()
    def __call__(self, frames: Iterable[Tensor]) -> Iterator[Restored]:
        """From 1 x C x h x w in 0..1, on the CPU."""
        restorer, backbone = self._restorer, self._restorer.backbone
        track = Track(restorer._runner) if restorer._runner else None
        adapts, since_adapting = True, _FEWEST_FOR_AN_ADAPTATION
        for batch in self._batches(frames):
            images = torch.cat(batch.frames).to(restorer.device)
            adapts |= batch.is_cut
            is_due = adapts and batch.is_key and since_adapting >= _FEWEST_FOR_AN_ADAPTATION
            if is_due and batch.frames[0].std() > _LEAST_CONTRAST:
                backbone = restorer._adapted(images, self._photos, self._size[0] / images.shape[2])
                adapts, since_adapting = False, 0
            since_adapting += len(images)
            motions, last = torch.cat(batch.motions).to(images), track
            track = last and last.followed(None if batch.is_key else motions)
            outcome = self._restore(backbone, images, track)
            may_follow = batch.is_key and not batch.is_cut
            if may_follow and last and track and track.use < _LEAST_USE_KEPT * last.use:
                outcome = self._restore(backbone, images, track := last.followed(motions))
            check_finite(outcome.image, f"The result of {backbone.name}")
            covered = images * 0 if outcome.coverage is None else outcome.coverage
            for image, use in zip(outcome.image, covered.mean((1, 2, 3)).tolist(), strict=True):
                yield Restored(image[None], batch.is_cut, use)

    def _restore(self, backbone: Backbone, images: Tensor, track: Track | None) -> PipelineOutput:
        photos, settings = [self._photos] * len(images), (self._size, self._strength, self._mask)
        return self._restorer._restore(
            backbone, images, photos, *settings, profile=self._profile, track=track
        )

    def _batches(self, frames: Iterable[Tensor]) -> Iterator[_Batch]:
        restorer, estimate = self._restorer, MotionEstimator(self._size)
        follows = restorer.addon is not None and restorer.network.can_follow
        most_drift = _MOST_DRIFT["flow" if follows else "placing"]
        pixels = _PIXELS_AT_ONCE["cpu" if restorer.device.type == "cpu" else "gpu"]
        at_once = min(max(pixels // math.prod(self._size), 1), _MOST_AT_ONCE)
        batch, age, drift = _Batch([], []), 0, torch.zeros(2)
        for frame in frames:
            motion = estimate(frame)
            age, drift = age + 1, drift + motion.flow.flatten(2).median(2).values[0]
            if motion.is_cut or age >= _KEY_FRAME_EVERY or drift.abs().max() > most_drift:
                if batch.frames:
                    yield batch
                yield _Batch([frame], [motion.flow], True, motion.is_cut)
                batch, age, drift = _Batch([], []), 0, torch.zeros(2)
                continue
            flow = chained(motion.flow, batch.motions[-1]) if batch.motions else motion.flow
            batch = _Batch([*batch.frames, frame], [*batch.motions, flow])
            if len(batch.frames) == at_once:
                yield batch
                batch = _Batch([], [])
        if batch.frames:
            yield batch
