"""Measuring the wrapped model against its bare backbone."""

import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from rebair_sdk.degradations import Degradation
from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike
from rebair_sdk.images import read_picture
from rebair_sdk.metrics import BORDER, SSIM_WINDOW, psnr, ssim
from rebair_sdk.restorer import Restorer
from rebair_sdk.scenes import Scene, as_target, find_scenes


@dataclass(frozen=True)
class Scores:
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Row:
    name: str
    references: int
    backbone: Scores
    wrapped: Scores

    @property
    def gain(self) -> float:
        """In dB."""
        return self.wrapped.psnr - self.backbone.psnr

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "gain": self.gain}


@dataclass(frozen=True)
class Report:
    scenes: tuple[Row, ...]

    @property
    def mean(self) -> Row:
        """The mean scores, and the total number of references."""

        def average(scores: list[Scores]) -> Scores:
            return Scores(fmean(s.psnr for s in scores), fmean(s.ssim for s in scores))

        return Row(
            "mean",
            sum(row.references for row in self.scenes),
            average([row.backbone for row in self.scenes]),
            average([row.wrapped for row in self.scenes]),
        )

    def to_dict(self) -> dict[str, Any]:
        return {"scenes": [row.to_dict() for row in self.scenes], "mean": self.mean.to_dict()}


def evaluate(
    restorer: Restorer,
    data: PathLike,
    degradation: str = "bicubic",
    on_scene: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Damage each scene's target, restore it with the scene's other photos, and score it."""
    damage, scenes = Degradation(degradation), find_scenes(data)
    damage.check_damages(restorer.backbone.scale, restorer.backbone.name)
    rows = []
    for scene in scenes:
        rows.append(score_scene(restorer, scene, damage))
        on_scene(len(rows), len(scenes))
    return Report(tuple(rows))


def score_scene(restorer: Restorer, scene: Scene, damage: Degradation) -> Row:
    backbone, (path, *references) = restorer.backbone, scene.photos
    target = as_target(read_picture(path).colour, backbone.scale, backbone.spec.channels)
    if min(target.shape[2:]) < (smallest := 2 * BORDER + SSIM_WINDOW):
        raise RebairError(f"{path} is too small to score: each side needs {smallest} pixels.")
    # Seeded by name, so that a scene's noise does not depend on which others are there.
    image = damage(
        target, backbone.scale, np.random.default_rng(zlib.crc32(ascii(scene.name).encode()))
    )
    result = restorer.restore(image, references)
    bare = backbone(image.to(backbone.device)) if restorer.adaptation else result.backbone_image

    def score(output: Tensor) -> Scores:
        return Scores(psnr(output, target), ssim(output, target))

    return Row(scene.name, len(references), score(bare), score(result.image))
