"""Batches of random crops from examples that were matched beforehand."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.refiner.alignment import Source
from rebair_sdk.tiling import Region
from rebair_sdk.training.batch import Batch, Mirror
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.examples import INTEREST_CELL, Example
from rebair_sdk.training.plan import Random

_AS_IT_IS = Mirror([], False)
_SECOND_TRY_SHARE = 0.8


class Sample(NamedTuple):
    example: Example
    region: Region
    references: Sequence[int]

    def source(self, stage: int, slot: int) -> Source:
        """Slots below 0 are second tries. A missing one has no confidence, so that crops stack."""
        example, first = self.example, self.references[0]
        if slot >= 0:
            return example.source(stage, self.references[slot], self.region)
        if first < example.related and -slot <= example.second_tries(stage):
            return example.source(stage, slot, self.region)
        blank = example.source(stage, first, self.region)
        return blank._replace(confidence=torch.zeros_like(blank.confidence))


class CachedFeed:
    """`crops` is the number in a step, over all processes."""

    def __init__(
        self,
        training: Sequence[Example],
        validation: Sequence[Example],
        stages: int,
        crops: int,
        config: TrainConfig,
    ) -> None:
        self._examples, self._stages, self._crops, self._config = training, stages, crops, config
        self._appeal = np.array([example.interest.mean() ** 0.5 for example in training])
        self.validation: Sequence[Callable[[], Batch]] = [
            partial(self._collate, [Sample(e, e.whole, range(e.related))], e) for e in validation
        ]

    def batches(self, step: int, parts: Sequence[slice]) -> Iterator[Batch]:
        random = np.random.default_rng([self._config.seed, step])
        samples, mirror = self._samples(random), Mirror.draw(random)
        draws = torch.tensor(
            random.random((self._crops, self._stages, len(samples[0].references), 2))
        )
        # As many tries as in use: attention grows with their number, so fewer make it too bold.
        guide = samples[0].example if random.random() < _SECOND_TRY_SHARE else None
        for part in parts:
            yield self._collate(samples[part], guide, mirror, draws[part])

    def _samples(self, random: Random) -> list[Sample]:
        """All share the first one's job and number of references, so that they can be stacked."""
        config, examples = self._config, self._examples
        first = examples[int(random.integers(len(examples)))]
        count = min(first.related + first.has_unrelated, config.max_references)
        same_job = np.array([example.job is first.job for example in examples])
        plain = same_job & [example.related >= count for example in examples]
        mixed = same_job & [e.has_unrelated and e.related >= count - 1 for e in examples]
        if not plain.any():
            count, plain = count - 1, same_job & [e.related >= count - 1 for e in examples]
        chosen = []
        for _ in range(self._crops):
            with_unrelated = bool(mixed.any() and random.random() < config.unrelated_share)
            odds = self._appeal * (mixed if with_unrelated else plain)
            example = examples[random.choice(len(examples), p=odds / odds.sum())]
            references = random.permutation(example.related)[: count - with_unrelated].tolist()
            chosen.append((example, references + [example.related] * with_unrelated))
        side = first.job.crop_side(min(config.crop, *(min(e.whole.size) for e, _ in chosen)))
        return [Sample(e, _random_crop(e, side, random), references) for e, references in chosen]

    def _collate(
        self,
        samples: Sequence[Sample],
        guide: Example | None,
        mirror: Mirror = _AS_IT_IS,
        draws: Tensor | None = None,
    ) -> Batch:
        """With as many second tries as `guide` has.

        `draws` are N x stages x R x 2 random numbers. A whole image to validate on has none.
        """
        job = samples[0].example.job

        def join(parts: Sequence[Tensor]) -> Tensor:
            planes = mirror(torch.stack(list(parts)).to(job.backbone.device))
            return planes.float().div_(255) if planes.dtype == torch.uint8 else planes.float()

        def source(stage: int, slot: int) -> Source:
            parts = [s.source(stage, slot) for s in samples]
            reference = join([part.reference for part in parts])
            confidence = join([part.confidence for part in parts])
            if draws is not None and self._config.spoil_references:
                confidence = _miscalibrated(confidence, draws[:, stage, max(slot, 0)])
            if not (stored := [part.points for part in parts if part.points is not None]):
                return Source(reference, None, confidence)
            points = join(stored)
            for axis in mirror.axes:
                points[:, 3 - axis] = reference.shape[axis] - 1 - points[:, 3 - axis]
            points = points.flip(1) if mirror.transposed else points
            return Source(reference, points, confidence, cut=draws is not None)

        def find_sources(stage: int, against: Tensor) -> list[Source]:
            sources = [source(stage, slot) for slot in range(len(samples[0].references))]
            tries = range(guide.second_tries(stage) if guide else 0)
            return sources + [source(stage, -1 - n)._replace(repeats=0) for n in tries]

        images = zip(*(sample.example.images(sample.region) for sample in samples), strict=True)
        image, restored, target = map(join, images)
        unrelated = [[index == s.example.related for index in s.references] for s in samples]
        return Batch(
            job, image, target, restored, lambda _: find_sources, image.new_tensor(unrelated)
        )


def _random_crop(example: Example, side: int, random: Random) -> Region:
    odds, grid = example.interest, example.job.grid
    cell = np.unravel_index(random.choice(odds.size, p=odds.ravel() / odds.sum()), odds.shape)
    corner = (np.array(cell) + random.random(2)) * INTEREST_CELL - side / 2
    top, left = (int(n) // grid * grid for n in corner.clip(0, np.array(example.whole.size) - side))
    return Region(top, left, top + side, left + side)


def _miscalibrated(confidence: Tensor, draws: Tensor) -> Tensor:
    """Each matcher has its own idea of confidence. The add-on must not lean on one's."""
    blind, ceiling = draws.T[..., None, None, None].to(confidence)
    return torch.where(blind < 0.25, confidence.sign(), confidence) * (0.5 + ceiling).clamp(max=1)
