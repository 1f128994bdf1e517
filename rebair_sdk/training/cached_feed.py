"""Batches of random crops from examples that were matched beforehand."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.matching.batch import ReferenceBatch
from rebair_sdk.ops import project
from rebair_sdk.pixels import size_of
from rebair_sdk.refiner.draft import MatchedReferences
from rebair_sdk.tiling import Region
from rebair_sdk.training.batch import Batch, Mirror
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.examples import INTEREST_CELL, Example
from rebair_sdk.training.plan import Random

_AS_IT_IS = Mirror([], False)


class Sample(NamedTuple):
    example: Example
    region: Region
    references: Sequence[int]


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
            partial(self._collate, [Sample(e, e.whole, range(e.related))]) for e in validation
        ]

    def batches(self, step: int, parts: Sequence[slice]) -> Iterator[Batch]:
        random = np.random.default_rng([self._config.seed, step])
        samples, mirror = self._samples(random), Mirror.draw(random)
        draws = torch.tensor(
            random.random((self._crops, self._stages, len(samples[0].references), 2))
        )
        for part in parts:
            yield self._collate(samples[part], mirror, draws[part])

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
        self, samples: Sequence[Sample], mirror: Mirror = _AS_IT_IS, draws: Tensor | None = None
    ) -> Batch:
        """`draws` are N x stages x R x 2 random numbers. A whole image to validate on has none."""
        example, region, _ = samples[0]
        pairs = [(owner, s, index) for owner, s in enumerate(samples) for index in s.references]
        owners = [owner for owner, _, _ in pairs]

        def as_floats(stored: Tensor) -> Tensor:
            planes = stored.to(example.job.backbone.device)
            return planes.float().div_(255) if planes.dtype == torch.uint8 else planes.float()

        def join(parts: Sequence[Tensor]) -> Tensor:
            return as_floats(mirror(torch.stack(list(parts))))

        def find_matches(stage: int, against: Tensor) -> MatchedReferences | None:
            if not example.is_matched(stage):
                return None
            parts = [s.example.match(stage, index, s.region) for _, s, index in pairs]
            moves = np.array([mirror.homography(size_of(part.reference)) for part in parts])
            back = np.linalg.inv(mirror.homography(region.size))
            references = ReferenceBatch.stack(
                [as_floats(mirror(part.reference[None])) for part in parts],
                [move @ part.homography @ back for move, part in zip(moves, parts, strict=True)],
                owners,
            )
            confidence = join([part.confidence for part in parts])
            if draws is not None and self._config.spoil_references:
                confidence = _miscalibrated(confidence, draws[:, stage].flatten(0, 1))
            stored = [part.points for part in parts if part.points is not None]
            points = project(moves, join(stored)) if stored else None
            return MatchedReferences(references, points, confidence, cut=draws is not None)

        images = zip(*(sample.example.images(sample.region) for sample in samples), strict=True)
        image, restored, target = map(join, images)
        unrelated = [index == s.example.related for _, s, index in pairs]
        tables = image.new_tensor(owners, dtype=torch.long), image.new_tensor(unrelated)
        return Batch(example.job, image, target, restored, lambda _: find_matches, *tables)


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
