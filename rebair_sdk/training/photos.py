"""The pictures of one example."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.images import read_photo
from rebair_sdk.matching.localization import Overlay, locate
from rebair_sdk.matching.matcher import PairBatch
from rebair_sdk.photos import Look, Photo
from rebair_sdk.pixels import resize, scaled, size_of, to_rgb
from rebair_sdk.precision import computing_in
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.restorer import Restorer
from rebair_sdk.scenes import as_target, read_pair
from rebair_sdk.tiling import Region
from rebair_sdk.training import synthesis
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.plan import Plan, Random
from rebair_sdk.views import Placement, place, place_by_guess, stack_views

_SMALLEST_SIDE, _NEVER_SHRUNK_BELOW = 32, 128


class Photos(NamedTuple):
    """All are 1 x C x H x W in 0..1."""

    image: Tensor
    target: Tensor
    references: list[Tensor]
    """In RGB, with the unrelated one last."""


def read_training_photo(path: Path, grid: int = 1) -> Tensor:
    photo, smallest = to_rgb(read_photo(path)), max(_SMALLEST_SIDE, grid)
    if min(size_of(photo)) < smallest:
        raise RebairError(f"{path} is too small to train on: its sides need {smallest} pixels.")
    return photo


def window(photo: Tensor, centre: tuple[float, float], side: int, grid: int = 1) -> Region:
    """The square about (x, y), moved onto the grid and into the photo, and cut if it is larger."""
    lengths = [min(side, n) // grid * grid for n in size_of(photo)]
    top, left = (
        int(np.clip(at - length / 2, 0, n - length)) // grid * grid
        for at, length, n in zip(centre[::-1], lengths, size_of(photo), strict=True)
    )
    return Region(top, left, top + lengths[0], left + lengths[1])


def random_window(photo: Tensor, side: int, grid: int, random: Random) -> Region:
    y, x = (random.uniform(min(side, n) / 2, n - min(side, n) / 2) for n in size_of(photo))
    return window(photo, (x, y), side, grid)


def in_input(region: Region, scale: float) -> Region:
    return Region(*(round(n / scale) for n in region))


def load_photos(plan: Plan, job: Job, config: TrainConfig, side: int) -> Photos:
    """Photos with a known centre are cut to `side` about it. Others are reduced if large."""
    random, scene = np.random.default_rng(plan.seed), plan.scene
    zoom = random.uniform(0.65, 0.95) if plan.variant else 1.0
    centres = dict(zip(scene.photos, scene.centres, strict=False))
    damaged = scene.damaged if job.takes_pairs else None

    def load(path: Path) -> Tensor:
        photo = read_training_photo(path, job.grid)
        if path in centres:
            return window(photo, centres[path], side).of(photo)
        if damaged and path in plan.views:
            return photo
        size, least = size_of(photo), max(_NEVER_SHRUNK_BELOW, 2 * job.grid)
        factor = max(zoom * min(1, config.longest_side / max(size)), min(1, least / min(size)))
        return resize(photo, scaled(size, factor))

    if damaged:
        # Cut, not reduced, which would change the damage.
        target, image = read_pair(plan.target, damaged, job.scale, job.backbone.spec.channels)
        part = random_window(target, max(config.longest_side, job.grid), job.grid, random)
        target, image = part.of(target), in_input(part, job.scale).of(image)
    else:
        target = load(plan.target)
    spoils = config.spoil_references and not plan.validates
    stranger = to_rgb(target).flip(1, 2, 3)
    if plan.stranger and (spoils or plan.matches_stranger or not plan.views):
        stranger = load(plan.stranger)
    references = [load(path) for path in plan.views]
    if spoils:
        references = [synthesis.roughened(reference, stranger, random) for reference in references]
    if not references:
        count = min(1 + int(random.random() < 0.3), config.max_references)
        references = [
            synthesis.another_view(to_rgb(target), stranger, random) for _ in range(count)
        ]
        if not damaged:
            # Resampled, so that the target's grain is not simply that of its references.
            least = job.grid / min(size_of(target))
            target = resize(target, scaled(size_of(target), max(random.uniform(0.8, 1), least)))
    if not damaged:
        target = as_target(target, 1 if isinstance(job.scale, int) else job.grid, 3)
        target = as_target(target, job.scale, job.backbone.spec.channels)
        image = job.degradation(target, job.scale, random)
    return Photos(image, target, [*references, stranger] if plan.matches_stranger else references)


@torch.no_grad()
def place_references(
    restorer: Restorer, images: Tensor, draft: Draft, references: Sequence[Sequence[Tensor]]
) -> PairBatch:
    """All the references of each whole image, once each and in their order."""
    matcher, size = restorer.matchers[0], size_of(draft.restored)
    restored, photos = draft.restored.detach(), [[Photo(r) for r in own] for own in references]
    with computing_in(restorer.precision, restorer.device):
        overlays = locate(matcher.search, images, restored, photos)

    def placed(overlay: Overlay) -> Placement:
        photo, location = overlay.photo, overlay.location
        found = place(photo, location, Region(0, 0, *size), False) if overlay.is_located else None
        return found or place_by_guess(photo, location, size)

    look = Look(images.shape[1] == 1, restorer.device)
    views = stack_views([[placed(overlay) for overlay in own] for own in overlays], look)
    return PairBatch(restored, views.batch, restored, draft.enlarged, draft.scale, **views.hints)
