"""Deciding which examples a run needs, before any is made."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rebair_sdk.files import existing_file
from rebair_sdk.scenes import Scene
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Job

Random = np.random.Generator

_MOST_VALIDATION_SCENES = 24
_FEWEST_SCENES_TO_HOLD_OUT = 3


@dataclass(frozen=True)
class Plan:
    """One example: a target, damaged and restored, with its references matched."""

    scene: Scene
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
        files = self.target, *self.views, self.stranger, self.scene.damaged
        photos = [digests[path] for path in files if path]
        facts = (photos, self.matches_stranger, self.variant, self.validates, self.seed, context)
        return f"{digest(repr(facts))}.safetensors"


def digest(content: str | bytes) -> str:
    content = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(content).hexdigest()[:24]


def digest_photos(scenes: Sequence[Scene], quickly: bool) -> dict[Path, str]:
    """By content, or `quickly` by name, since reading a large set takes an hour.

    A damaged photo that stops such a run can then be replaced.
    """

    def of(path: Path) -> str:
        existing_file(path, "image")
        return digest(path.name if quickly else path.read_bytes())

    return {path: of(path) for path in dict.fromkeys(p for scene in scenes for p in scene.files)}


def split_scenes(scenes: Sequence[Scene], share: float) -> tuple[list[Scene], list[Scene]]:
    """Those to train on and those to validate on, which share no photo.

    Real scenes are held out before loose photos, in an order that names decide.
    """
    ranked = sorted(scenes, key=lambda scene: (len(scene.photos) == 1, digest(scene.name)))
    held_out = ranked[: min(math.ceil(share * len(scenes)), _MOST_VALIDATION_SCENES)]
    unseen = {photo for scene in held_out for photo in scene.photos}
    training = [scene for scene in scenes if unseen.isdisjoint(scene.photos)]
    if len(scenes) < _FEWEST_SCENES_TO_HOLD_OUT or not training:
        return list(scenes), []
    return training, held_out


def targets_of(scene: Scene) -> Sequence[Path]:
    return scene.photos[:1] if scene.damaged or scene.centres else scene.photos


class Planner:
    def __init__(self, scenes: Sequence[Scene], jobs: Sequence[Job], config: TrainConfig) -> None:
        self.training, self.held_out = split_scenes(scenes, config.validation_share)
        self._config, self._weights = config, np.array([job.weight for job in jobs])

    def draw_job(self, random: Random) -> int:
        return int(random.choice(len(self._weights), p=self._weights / self._weights.sum()))

    def draw(
        self, index: int, target: Path, job: int, variant: int, unrelated: bool, random: Random
    ) -> Plan:
        """For the training scene `index`."""
        scene, count = self.training[index], len(self.training)
        other = self.training[(index + random.integers(1, count)) % count] if count > 1 else None
        stranger = other.photos[0] if other and other.photos[0] not in scene.photos else None
        views, seed = self._views(scene, target, random), int(random.integers(2**32))
        unrelated = unrelated and stranger is not None
        return Plan(scene, target, views, stranger, unrelated, job, variant, False, seed)

    def each_photo(self) -> list[Plan]:
        """Each training photo as a target, in each variant."""
        config, random = self._config, np.random.default_rng(self._config.seed)
        rate = min(1.25 * config.unrelated_share, 1)
        plans: list[Plan] = []
        for variant in range(config.variants):
            for index, scene in enumerate(self.training):
                for target in targets_of(scene):
                    # Evenly spread from the first example on, so that the smallest set has one too.
                    due = math.ceil((len(plans) + 1) * rate) > math.ceil(len(plans) * rate)
                    job = self.draw_job(random) if plans else 0
                    plans.append(self.draw(index, target, job, variant, due, random))
        return plans

    def validation(self) -> list[Plan]:
        plans, stranger = [], self.training[0].photos[0]
        for seed, scene in enumerate(self.held_out):
            views = self._views(scene, scene.photos[0], np.random.default_rng(seed))
            plans.append(Plan(scene, scene.photos[0], views, stranger, False, 0, 0, True, seed))
        return plans

    def _views(self, scene: Scene, target: Path, random: Random) -> tuple[Path, ...]:
        others = [photo for photo in scene.photos if photo != target]
        chosen = random.permutation(len(others))[: self._config.max_references]
        return tuple(others[index] for index in chosen)
