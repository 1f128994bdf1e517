"""Training examples. Matching costs far more than a step, so each is made once and kept on disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.config import StageConfig
from rebair_sdk.errors import RebairError
from rebair_sdk.files import write_bytes
from rebair_sdk.images import read_picture
from rebair_sdk.matching.geometry import inside
from rebair_sdk.pixels import pad_to, resize, scaled, size_of, to_bytes, to_grey, to_rgb
from rebair_sdk.placement import TileMatching, place
from rebair_sdk.references import Photo
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.restorer import Restorer
from rebair_sdk.scenes import as_target
from rebair_sdk.tiling import Region
from rebair_sdk.training import synthesis
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.plan import Job, Plan

INTEREST_CELL = 16
_SMALLEST_SIDE, _NEVER_SHRUNK_BELOW = 32, 128


def read_training_photo(path: Path) -> Tensor:
    photo = to_rgb(read_picture(path).colour)
    if min(size_of(photo)) < _SMALLEST_SIDE:
        raise RebairError(
            f"{path} is too small to train on: its sides need {_SMALLEST_SIDE} pixels."
        )
    return photo


@torch.no_grad()
def make_example(plan: Plan, job: Job, restorer: Restorer, config: TrainConfig, path: Path) -> None:
    assert restorer.addon
    random, backbone = np.random.default_rng(plan.seed), job.backbone
    photo, references = _photos(plan, config, random)
    target = as_target(photo, backbone.scale, backbone.spec.channels)
    image = job.degradation(target, backbone.scale, random).to(restorer.device)
    restored, size = to_rgb(backbone(image)), size_of(target)
    against = {"result": restored, "input": to_rgb(resize(image, size))}
    placements = place([Photo(r) for r in references], restored, grey=image.shape[1] == 1)
    matching = TileMatching(
        restorer.matchers,
        placements,
        restored,
        Region(0, 0, *size),
        backbone.scale,
        restorer.precision,
    )

    tensors = {
        "target": to_bytes(to_rgb(target)),
        "input": to_bytes(image),
        "restored": restored.half(),
    }
    related, best_confidence = len(references) - plan.matches_stranger, torch.zeros(())
    for stage, stage_config in enumerate(restorer.addon.config.stages):
        for index, source in enumerate(matching(stage, against[stage_config.match_against])):
            tensors |= {f"{stage}.{index}.{k}": v for k, v in _stored(source, stage_config).items()}
            if index < related:
                best_confidence = torch.maximum(best_confidence, source.confidence)
    # Crops of empty sky, or without a match, teach little.
    texture = to_grey(restored - F.avg_pool2d(restored, 5, 1, 2, count_include_pad=False)).abs()
    tensors["interest"] = F.avg_pool2d((texture + 0.002) * (best_confidence + 0.25), INTEREST_CELL)
    facts = {"related": str(related), "unrelated": str(int(plan.matches_stranger))}
    write_bytes(
        path,
        safetensors.torch.save({k: v[0].cpu().contiguous() for k, v in tensors.items()}, facts),
    )


def _photos(
    plan: Plan, config: TrainConfig, random: np.random.Generator
) -> tuple[Tensor, list[Tensor]]:
    """The target, and its references with the unrelated one last."""
    zoom = random.uniform(0.65, 0.95) if plan.variant else 1.0

    def load(path: Path) -> Tensor:
        photo = read_training_photo(path)
        size = size_of(photo)
        factor = max(
            zoom * min(1, config.longest_side / max(size)), min(1, _NEVER_SHRUNK_BELOW / min(size))
        )
        return resize(photo, scaled(size, factor))

    target = load(plan.target)
    stranger = load(plan.stranger) if plan.stranger else target.flip(1, 2, 3)
    references = [load(path) for path in plan.views]
    if not plan.validates:
        references = [synthesis.roughened(reference, stranger, random) for reference in references]
    if not references:
        count = min(1 + int(random.random() < 0.3), config.max_references)
        references = [synthesis.another_view(target, stranger, random) for _ in range(count)]
        # Resampled, so that the target's grain is not simply that of its references.
        target = resize(target, scaled(size_of(target), random.uniform(0.8, 1)))
    return target, [*references, stranger] if plan.matches_stranger else references


def _stored(source: Source, stage: StageConfig) -> dict[str, Tensor]:
    assert source.points is not None
    confidence = (source.confidence * 255).ceil().to(torch.uint8)
    if stage.alignment == "pixels":
        return {"warped": to_bytes(source.warped()), "confidence": confidence}
    return {
        "reference": to_bytes(source.reference),
        "points": source.points,
        "confidence": confidence,
    }


class Example:
    """An example's file, mapped into memory. Parts of it are C x H x W, in the stored type."""

    def __init__(self, path: Path, job: Job) -> None:
        with safe_open(path, "pt") as file:
            facts, names = file.metadata(), file.keys()
            self._tensors: dict[str, Tensor] = {name: file.get_tensor(name) for name in names}
        self.job = job
        self.related, self.has_unrelated = int(facts["related"]), facts["unrelated"] == "1"
        self.interest = self._tensors["interest"][0].numpy().astype(np.float64)
        self.whole = Region(0, 0, *size_of(self._tensors["target"]))

    def images(self, region: Region) -> Sequence[Tensor]:
        """Input, backbone's output and target. The region's edges are multiples of the scale."""
        small, tensors = Region(*(n // self.job.backbone.scale for n in region)), self._tensors
        return (
            small.of(tensors["input"]),
            region.of(tensors["restored"]),
            region.of(tensors["target"]),
        )

    def source(self, stage: int, index: int, region: Region) -> Source:
        """A match. Where it needs the reference too, that is cut to twice the region's size."""
        name, tensors = f"{stage}.{index}.", self._tensors
        confidence = region.of(tensors[name + "confidence"])
        if name + "warped" in tensors:
            return Source(region.of(tensors[name + "warped"]), None, confidence)
        reference, points = tensors[name + "reference"], region.of(tensors[name + "points"])
        side = 2 * max(region.size)
        corner = (points.flatten(1).median(1).values - side / 2).long()
        corner = corner.minimum(torch.tensor(size_of(reference)[::-1]) - side).clamp(min=0)
        left, top = corner.tolist()
        window = Region(top, left, top + side, left + side).of(reference)
        points = points - corner.view(2, 1, 1)
        confidence = confidence * inside(points[None], size_of(window))[0]
        return Source(pad_to(window[None] / 255, (side, side))[0], points, confidence)
