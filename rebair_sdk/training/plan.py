"""Deciding which examples a run needs, before any is made."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.degradations import Degradation
from rebair_sdk.files import existing_file
from rebair_sdk.scenes import Scene
from rebair_sdk.training.config import TrainConfig

_MOST_VALIDATION_SCENES = 24
_FEWEST_SCENES_TO_HOLD_OUT = 3


class Task(NamedTuple):
    """A further backbone to train an image-space add-on behind."""

    model: Any
    """Anything that `wrap` takes."""
    degradation: str = "bicubic"
    weight: float = 1.0
    """Its share of the examples, where the restorer's own backbone has 1."""


class Job(NamedTuple):
    backbone: Backbone
    degradation: Degradation
    weight: float


@dataclass(frozen=True)
class Plan:
    """One example: a target, damaged and restored, with its references matched."""

    target: Path
    views: tuple[Path, ...]
    """Other photos of the scene. With none, they are synthesised."""
    stranger: Path | None
    """A photo of another scene, if there is any."""
    matches_stranger: bool
    """Whether that photo is also matched, as an unrelated reference."""
    job: int
    variant: int
    validates: bool
    seed: int

    def file_name(self, digests: dict[Path, str], context: str) -> str:
        """Changes with anything that changes the example, and not with where the photos are."""
        photos = [digests[path] for path in (self.target, *self.views, self.stranger) if path]
        facts = (photos, self.matches_stranger, self.variant, self.validates, self.seed, context)
        return f"{digest(repr(facts))}.safetensors"


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[
        :24
    ]


def digest_photos(scenes: Sequence[Scene]) -> dict[Path, str]:
    return {
        p: digest(existing_file(p, "image").read_bytes()) for scene in scenes for p in scene.photos
    }


def hold_out(scenes: Sequence[Scene], share: float) -> list[Scene]:
    """The scenes to validate on: real ones before loose photos, in an order that names decide."""
    if len(scenes) < _FEWEST_SCENES_TO_HOLD_OUT:
        return []
    ranked = sorted(scenes, key=lambda scene: (len(scene.photos) == 1, digest(scene.name)))
    return ranked[: min(math.ceil(share * len(scenes)), _MOST_VALIDATION_SCENES)]


def plan_examples(scenes: Sequence[Scene], jobs: Sequence[Job], config: TrainConfig) -> list[Plan]:
    random = np.random.default_rng(config.seed)
    held_out = hold_out(scenes, config.validation_share)
    training = [scene for scene in scenes if scene not in held_out]
    weights = np.array([job.weight for job in jobs])
    plans: list[Plan] = []

    def add(scene: Scene, target: Path, variant: int, validates: bool) -> None:
        others = [photo for photo in scene.photos if photo != target]
        views = [others[i] for i in random.permutation(len(others))[: config.max_references]]
        strangers = [other for other in training if other is not scene]
        stranger = strangers[random.integers(len(strangers))].photos[0] if strangers else None
        # Evenly spread from the first example on, so that the smallest set has one too.
        rate = min(1.25 * config.unrelated_share, 1)
        due = math.ceil((len(plans) + 1) * rate) > math.ceil(len(plans) * rate)
        job = (
            int(random.choice(len(jobs), p=weights / weights.sum()))
            if plans and not validates
            else 0
        )
        matches_stranger = due and stranger is not None and not validates
        seed = int(random.integers(2**32))
        plans.append(
            Plan(target, tuple(views), stranger, matches_stranger, job, variant, validates, seed)
        )

    for variant in range(config.variants):
        for scene in training:
            for target in scene.photos:
                add(scene, target, variant, validates=False)
    for scene in held_out:
        add(scene, scene.photos[0], 0, validates=True)
    return plans
