"""Training examples. Matching costs far more than a step, so each is made once and kept on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.config import StageConfig
from rebair_sdk.files import write_bytes
from rebair_sdk.matching.geometry import Homography, translation
from rebair_sdk.network import Matching
from rebair_sdk.ops import inside
from rebair_sdk.pixels import resize, size_of, to_bytes, to_grey, to_rgb
from rebair_sdk.precision import computing_in
from rebair_sdk.refiner.alignment import warp_pixels
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.restorer import Restorer
from rebair_sdk.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.photos import in_input, load_photos, place_references
from rebair_sdk.training.plan import Plan

INTEREST_CELL = 16
EXAMPLE_LAYOUT = 2
"""A part of each file's name. Raise it when the content changes, so that old files are not read."""


@torch.no_grad()
def make_example(plan: Plan, job: Job, restorer: Restorer, config: TrainConfig, path: Path) -> None:
    assert restorer.addon
    image, target, references = load_photos(plan, job, config, config.longest_side)
    image, size = image.to(restorer.device), size_of(target)
    restored = to_rgb(job.backbone.at_size(image, size))
    against = {"result": restored, "input": to_rgb(resize(image, size))}
    draft = Draft(restored, against["input"], image.new_full((1,), job.scale))
    related = len(references) - plan.matches_stranger
    pairs = place_references(restorer, image, draft, [references])
    matching = Matching(restorer.network.stage_matchers, pairs)

    tensors = {
        "target": to_bytes(to_rgb(target)),
        "input": to_bytes(image),
        "restored": restored.half(),
    }
    stages, best_confidence = restorer.addon.config.stages, torch.zeros((), device=image.device)
    if not all(stage.warps_pixels for stage in stages):
        for index, reference in enumerate(pairs.references.unpadded()):
            tensors[f"reference.{index}"] = to_bytes(reference)
            tensors[f"homography.{index}"] = pairs.references.homographies[index, None].clone()
    matched = None
    for number, stage in enumerate(stages):
        with computing_in(restorer.precision, image.device):
            found = matching(number, against[stage.match_against])
        if not (found or isinstance(stage, StageConfig)):
            continue
        matched = found or matched
        assert matched
        assert matched.points is not None
        parts = {"confidence": (matched.confidence * 255).ceil().to(torch.uint8)}
        if isinstance(stage, StageConfig) and stage.warps_pixels:
            parts["warped"] = to_bytes(warp_pixels(matched, stage))
        else:
            parts["points"] = matched.points
        for name, planes in parts.items():
            tensors |= {
                f"{name}.{number}.{n}": one.clone() for n, one in enumerate(planes.split(1))
            }
        best_confidence = best_confidence.maximum(matched.confidence[:related].amax(0, True))
    # Crops of empty sky, or without a match, teach little.
    texture = to_grey(restored - F.avg_pool2d(restored, 5, 1, 2, count_include_pad=False)).abs()
    tensors["interest"] = F.avg_pool2d((texture + 0.002) * (best_confidence + 0.25), INTEREST_CELL)
    facts = {"related": str(related), "unrelated": str(int(plan.matches_stranger))}
    write_bytes(
        path,
        safetensors.torch.save({k: v[0].cpu().contiguous() for k, v in tensors.items()}, facts),
    )


class CroppedMatch(NamedTuple):
    """Its tensors are C x H x W, in the stored type."""

    reference: Tensor
    """Already warped, if there are no points."""
    homography: Homography
    points: Tensor | None
    confidence: Tensor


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

    def is_matched(self, stage: int) -> bool:
        return f"confidence.{stage}.0" in self._tensors

    def images(self, region: Region) -> Sequence[Tensor]:
        """Input, backbone's output and target. The region's edges are on the job's grid."""
        small, tensors = in_input(region, self.job.scale), self._tensors
        return (
            small.of(tensors["input"]),
            region.of(tensors["restored"]),
            region.of(tensors["target"]),
        )

    def match(self, stage: int, index: int, region: Region) -> CroppedMatch:
        """Where it needs the reference too, that is cut to twice the region's size."""
        name, tensors = f"{stage}.{index}", self._tensors
        confidence = region.of(tensors[f"confidence.{name}"])
        if f"warped.{name}" in tensors:
            return CroppedMatch(region.of(tensors[f"warped.{name}"]), np.eye(3), None, confidence)
        reference, points = tensors[f"reference.{index}"], region.of(tensors[f"points.{name}"])
        side = 2 * max(region.size)
        corner = (points.flatten(1).median(1).values - side / 2).long()
        corner = corner.minimum(torch.tensor(size_of(reference)[::-1]) - side).clamp(min=0)
        left, top = corner.tolist()
        window = Region(top, left, top + side, left + side).of(reference)
        points, whole = points - corner.view(2, 1, 1), tensors[f"homography.{index}"].numpy()
        homography = translation(-left, -top) @ whole @ translation(region.left, region.top)
        confidence = confidence * inside(points[None], size_of(window))[0]
        return CroppedMatch(window, homography, points, confidence)
