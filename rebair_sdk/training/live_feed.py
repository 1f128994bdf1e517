"""Batches that are read, damaged and matched as they are needed, for sets too large to cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.matching.keypoints import find_keypoints
from rebair_sdk.matching.planes import main_plane
from rebair_sdk.network import Matching
from rebair_sdk.pixels import pad_to, size_of, to_rgb
from rebair_sdk.refiner.addon import FindMatches
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.restorer import Restorer
from rebair_sdk.training.batch import Batch, Mirror
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.photos import (
    Photos,
    in_input,
    load_photos,
    place_references,
    random_window,
    window,
)
from rebair_sdk.training.plan import Plan, Planner, targets_of

_SMALLEST_VALIDATION_CROP = 160

_Loading = list[tuple[Plan, Future[Photos]]]


class LiveFeed:
    """`readers` load the next step's photos while this one is taken."""

    def __init__(
        self,
        restorer: Restorer,
        planner: Planner,
        jobs: Sequence[Job],
        config: TrainConfig,
        readers: Executor,
    ) -> None:
        self._restorer, self._planner, self._jobs, self._config = restorer, planner, jobs, config
        self._readers = readers
        self._ahead: dict[int, list[_Loading]] = {}
        self.validation: Sequence[Callable[[], Batch]] = [
            partial(self._validation_batch, plan) for plan in planner.validation()
        ]

    def batches(self, step: int, parts: Sequence[slice]) -> Iterator[Batch]:
        loading = self._ahead.get(step) or self._start_loading(step, parts)
        self._ahead = {step + 1: self._start_loading(step + 1, parts)}
        for part in loading:
            yield self._collate([(plan, photos.result()) for plan, photos in part])

    def _start_loading(self, step: int, parts: Sequence[slice]) -> list[_Loading]:
        config, planner = self._config, self._planner
        job = planner.draw_job(np.random.default_rng([config.seed, step]))

        def start(number: int) -> tuple[Plan, Future[Photos]]:
            random = np.random.default_rng([config.seed, step, number + 1])
            index = int(random.integers(len(planner.training)))
            targets = targets_of(planner.training[index])
            target, variant = (int(random.integers(n)) for n in (len(targets), config.variants))
            unrelated = random.random() < config.unrelated_share
            plan = planner.draw(index, targets[target], job, variant, unrelated, random)
            return plan, self._readers.submit(self._crops, plan, config.crop)

        return [[start(number) for number in range(part.start, part.stop)] for part in parts]

    def _validation_batch(self, plan: Plan) -> Batch:
        side = max(self._config.crop, _SMALLEST_VALIDATION_CROP)
        return self._collate([(plan, self._crops(plan, side))])

    def _crops(self, plan: Plan, wanted: int) -> Photos:
        """A square of the target, and of each reference one that shows the same, all mirrored."""
        job, random = self._jobs[plan.job], np.random.default_rng([plan.seed, 1])
        side = job.crop_side(wanted)
        image, target, references = load_photos(plan, job, self._config, side)
        if plan.validates:
            # Only crops that are stacked need padding, which would dilute the gain.
            side = job.crop_side(min(side, *size_of(target)))
        part, mirror = random_window(target, side, job.grid, random), Mirror.draw(random)
        centre = np.array([(part.left + part.right) / 2, (part.top + part.bottom) / 2, 1])
        large = [max(size_of(reference)) > side for reference in references]
        keypoints = find_keypoints(target) if any(large) else None

        def cut(reference: Tensor, is_large: bool) -> Tensor:
            if (
                keypoints
                and is_large
                and (found := main_plane(keypoints, find_keypoints(reference)))
            ):
                x, y, depth = found.homography @ centre
                return window(reference, (x / depth, y / depth), side).of(reference)
            return random_window(reference, side, 1, random).of(reference)

        image = pad_to(in_input(part, job.scale).of(image), (round(side / job.scale),) * 2)
        return Photos(
            mirror(image),
            mirror(to_rgb(pad_to(part.of(target), (side, side)))),
            [mirror(cut(*reference)) for reference in zip(references, large, strict=True)],
        )

    def _collate(self, samples: Sequence[tuple[Plan, Photos]]) -> Batch:
        job, crops = self._jobs[samples[0][0].job], [photos for _, photos in samples]
        image = torch.cat([crop.image for crop in crops]).to(job.backbone.device)
        target = torch.cat([crop.target for crop in crops]).to(job.backbone.device)
        owners, unrelated = [], []
        for owner, (plan, crop) in enumerate(samples):
            owners += [owner] * len(crop.references)
            unrelated += [False] * (len(crop.references) - 1) + [plan.matches_stranger]

        def matching(draft: Draft) -> FindMatches:
            pairs = place_references(self._restorer, image, draft, [c.references for c in crops])
            return Matching(self._restorer.network.stage_matchers, pairs)

        tables = image.new_tensor(owners, dtype=torch.long), image.new_tensor(unrelated)
        return Batch(job, image, target, None, matching, *tables)
