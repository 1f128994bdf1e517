"""Random crops of the examples. A batch depends only on the seed and the step's number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.pixels import resize, size_of, to_rgb
from rebair_sdk.precision import Precision
from rebair_sdk.refiner.addon import Addon, Refined
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.refiner.draft import Draft, FeatureTap, cell_size
from rebair_sdk.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.examples import INTEREST_CELL, Example


class Sample(NamedTuple):
    example: Example
    region: Region
    references: Sequence[int]


@dataclass
class Batch:
    backbone: Backbone
    image: Tensor
    restored: Tensor
    target: Tensor
    sources: list[list[Source]]
    """For each stage, R references."""
    unrelated: Tensor
    """N x R: which of them show another scene."""

    def through(self, addon: Addon, precision: Precision) -> Refined:
        restored, size, tap = self.restored, size_of(self.target), None
        if addon.feature_channels:
            tap = FeatureTap(self.backbone, self.backbone.encode(self.image), size)
            restored = to_rgb(tap.decoded)
        draft = Draft(restored, to_rgb(resize(self.image, size)), self.backbone.scale, tap)
        return addon(draft, lambda stage, _: self.sources[stage], precision)


def collate(samples: Sequence[Sample], stages: int) -> Batch:
    backbone = samples[0].example.job.backbone

    def join(parts: Sequence[Tensor]) -> Tensor:
        planes = torch.stack(list(parts)).to(backbone.device)
        return planes.float().div_(255) if planes.dtype == torch.uint8 else planes.float()

    def source(stage: int, slot: int) -> Source:
        parts = [e.source(stage, chosen[slot], region) for e, region, chosen in samples]
        points = [part.points for part in parts if part.points is not None]
        references, confidences = [p.reference for p in parts], [p.confidence for p in parts]
        return Source(join(references), join(points) if points else None, join(confidences))

    images = zip(*(sample.example.images(sample.region) for sample in samples), strict=True)
    image, restored, target = map(join, images)
    slots = range(len(samples[0].references))
    sources = [[source(stage, slot) for slot in slots] for stage in range(stages)]
    unrelated = [[index == s.example.related for index in s.references] for s in samples]
    return Batch(
        backbone, image, restored, target, sources, torch.tensor(unrelated, device=backbone.device)
    )


class Batches:
    def __init__(self, examples: Sequence[Example], stages: int, config: TrainConfig) -> None:
        self._examples, self._stages, self._config = examples, stages, config
        self._appeal = np.array([example.interest.mean() ** 0.5 for example in examples])

    def __getitem__(self, step: int) -> Batch:
        random = np.random.default_rng([self._config.seed, step])
        batch = collate(self.samples(random), self._stages)
        for sources in batch.sources:
            for source in sources:
                _miscalibrate(source.confidence, random)
        return _mirrored(batch, random)

    def samples(self, random: np.random.Generator) -> list[Sample]:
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
        for _ in range(config.batch_size):
            with_unrelated = bool(mixed.any() and random.random() < config.unrelated_share)
            odds = self._appeal * (mixed if with_unrelated else plain)
            example = examples[random.choice(len(examples), p=odds / odds.sum())]
            references = random.permutation(example.related)[: count - with_unrelated].tolist()
            chosen.append((example, references + [example.related] * with_unrelated))
        scale = first.job.backbone.scale
        step = int(np.lcm(scale, cell_size(scale)))
        side = (
            max(min(config.crop, *(min(example.whole.size) for example, _ in chosen)) // step, 1)
            * step
        )
        return [
            Sample(e, _random_crop(e, side, step, random), references) for e, references in chosen
        ]


def _random_crop(example: Example, side: int, step: int, random: np.random.Generator) -> Region:
    odds = example.interest
    cell = np.unravel_index(random.choice(odds.size, p=odds.ravel() / odds.sum()), odds.shape)
    corner = (np.array(cell) + random.random(2)) * INTEREST_CELL - side / 2
    top, left = (int(n) // step * step for n in corner.clip(0, np.array(example.whole.size) - side))
    return Region(top, left, top + side, left + side)


def _miscalibrate(confidence: Tensor, random: np.random.Generator) -> None:
    """Each matcher has its own idea of confidence. The add-on must not lean on one's."""
    count = len(confidence)
    blind = torch.tensor(random.random(count) < 0.25).view(-1, 1, 1, 1).to(confidence.device)
    ceiling = torch.tensor(random.uniform(0.5, 1.5, count).clip(max=1)).view(-1, 1, 1, 1)
    confidence.copy_(torch.where(blind, confidence.sign(), confidence) * ceiling.to(confidence))


def _mirrored(batch: Batch, random: np.random.Generator) -> Batch:
    axes, transposed = [axis for axis in (2, 3) if random.random() < 0.5], random.random() < 0.5

    def turn(planes: Tensor) -> Tensor:
        return (planes.flip(axes).mT if transposed else planes.flip(axes)).contiguous()

    def turn_source(source: Source) -> Source:
        points = None if source.points is None else turn(source.points)
        if points is not None:
            for axis in axes:
                points[:, 3 - axis] = source.reference.shape[axis] - 1 - points[:, 3 - axis]
            points = points.flip(1) if transposed else points
        return Source(turn(source.reference), points, turn(source.confidence))

    sources = [[turn_source(source) for source in stage] for stage in batch.sources]
    images = turn(batch.image), turn(batch.restored), turn(batch.target)
    return Batch(batch.backbone, *images, sources, batch.unrelated)
