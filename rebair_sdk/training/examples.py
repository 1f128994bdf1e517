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
from rebair_sdk.files import write_bytes
from rebair_sdk.matching.geometry import inside
from rebair_sdk.pixels import pad_to, resize, size_of, to_bytes, to_grey, to_rgb
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.restorer import Restorer
from rebair_sdk.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.photos import in_input, load_photos, match_whole
from rebair_sdk.training.plan import Plan

INTEREST_CELL = 16


@torch.no_grad()
def make_example(plan: Plan, job: Job, restorer: Restorer, config: TrainConfig, path: Path) -> None:
    assert restorer.addon
    image, target, references = load_photos(plan, job, config, config.longest_side)
    image, size = image.to(restorer.device), size_of(target)
    restored = to_rgb(resize(job.backbone(image, size), size))
    against = {"result": restored, "input": to_rgb(resize(image, size))}
    draft = Draft(restored, against["input"], job.scale)
    related = len(references) - plan.matches_stranger
    matching = match_whole(restorer, image, draft, references, related)

    tensors = {
        "target": to_bytes(to_rgb(target)),
        "input": to_bytes(image),
        "restored": restored.half(),
    }
    best_confidence = torch.zeros(())
    for stage, stage_config in enumerate(restorer.addon.config.stages):
        for index, source in enumerate(matching(stage, against[stage_config.match_against])):
            # Second tries are numbered -1, -2 and so on.
            name = f"{stage}.{index if source.repeats is None else len(references) - 1 - index}."
            tensors |= {name + key: value for key, value in _stored(source, stage_config).items()}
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


def _stored(source: Source, stage: StageConfig) -> dict[str, Tensor]:
    assert source.points is not None
    confidence = (source.confidence * 255).ceil().to(torch.uint8)
    if stage.warps_pixels:
        return {
            "warped": to_bytes(source.warped(stage.alignment == "bands")),
            "confidence": confidence,
        }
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

    def second_tries(self, stage: int) -> int:
        return len({name.split(".")[1] for name in self._tensors if name.startswith(f"{stage}.-")})

    def images(self, region: Region) -> Sequence[Tensor]:
        """Input, backbone's output and target. The region's edges are on the job's grid."""
        small, tensors = in_input(region, self.job.scale), self._tensors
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
