"""The scenes of a run: which are held out, and which wait on the device at each step."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rebair_sdk.data.scenes import Scene, read_pair
from rebair_sdk.errors import RebairError
from rebair_sdk.io import read_photo
from rebair_sdk.matching.keypoints import find_keypoints, pair_up
from rebair_sdk.matching.planes import fit_planes
from rebair_sdk.ops import resize, scaled, size_of, to_bytes, to_rgb
from rebair_sdk.ops.homographies import Homography, Points, translation
from rebair_sdk.ops.tiling import Region
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.tasks import LoadedTask
from rebair_sdk.utils.files import existing_file

_MOST_HELD_OUT, _FEWEST_TO_HOLD_OUT = 24, 3
_SMALLEST_SIDE, _NEVER_SHRUNK_BELOW = 32, 128
_MOST_VIEWS, _MOST_PLANES, _ANCHOR_SPACING = 8, 3, 48
_CROPS_OF_A_SCENE, _SCENES_AHEAD = 16, 32
"""Where a set does not fit: the crops between one new scene and the next, and those read early."""


class Overlap(NamedTuple):
    """Points all over what one photo shares with another, and the plane that each lies on."""

    anchors: Points
    homographies: Homography


class LoadedScene(NamedTuple):
    """Pictures are 1 x 3 x H x W in uint8, on the device."""

    scene: Scene
    photos: list[Tensor]
    damaged: Tensor | None
    overlaps: dict[tuple[int, int], Overlap]


def digest(content: str | bytes) -> str:
    content = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(content).hexdigest()[:24]


def digest_photos(scenes: Sequence[Scene], by_name: bool) -> str:
    """Reading a large set takes an hour. Known by name, its bad photos can also be replaced."""
    files = (existing_file(path, "image") for path in {p for scene in scenes for p in scene.files})
    return digest("".join(sorted(digest(p.name if by_name else p.read_bytes()) for p in files)))


def split_scenes(scenes: Sequence[Scene], share: float) -> tuple[list[Scene], list[Scene]]:
    """Those to train on and those to validate on, which share no photo.

    Real scenes are held out before loose photos, in an order that names decide.
    """
    ranked = sorted(scenes, key=lambda scene: (len(scene.photos) == 1, digest(scene.name)))
    held_out = ranked[: min(math.ceil(share * len(scenes)), _MOST_HELD_OUT)]
    unseen = {photo for scene in held_out for photo in scene.photos}
    training = [scene for scene in scenes if unseen.isdisjoint(scene.photos)]
    if len(scenes) < _FEWEST_TO_HOLD_OUT or not training:
        return list(scenes), []
    return training, held_out


def read_scene(scene: Scene, task: LoadedTask, longest_side: int) -> LoadedScene:
    """Large photos are reduced, or cut where that would change a protocol or a given damage."""
    photos, centres, damaged = [], [], None
    for number, path in enumerate(scene.photos[:_MOST_VIEWS]):
        photo = read_photo(path)
        size, least = size_of(photo), max(_SMALLEST_SIDE, task.grid)
        if min(size) < least:
            raise RebairError(f"{path} is too small to train on: its sides need {least} pixels.")
        if scene.centres:
            (x, y), spare = scene.centres[number], np.maximum(np.array(size) - longest_side, 0)
            top, left = (np.array([y, x]) - longest_side // 2).clip(0, spare).tolist()
            photo = Region(top, left, top + longest_side, left + longest_side).of(photo)
            centres.append((x - left, y - top))
        elif scene.damaged and not number:
            photo, image = read_pair(path, scene.damaged, task.scale, 3)
            most = task.crop_side(2 * longest_side)
            top, left = (max(n - most, 0) // 2 // task.grid * task.grid for n in size)
            part = Region(top, left, top + most, left + most)
            photo, damaged = part.of(photo), task.in_input(part).of(image)
        elif not scene.damaged:
            factor = max(longest_side / max(size), _NEVER_SHRUNK_BELOW / min(size))
            photo = resize(photo, scaled(size, min(factor, 1)))
        photos.append(photo)

    def stored(picture: Tensor) -> Tensor:
        return to_bytes(to_rgb(picture)).to(task.backbone.device)

    scene = replace(scene, centres=tuple(centres))
    kept = None if damaged is None else stored(damaged)
    return LoadedScene(scene, [*map(stored, photos)], kept, {})


def _find_overlaps(loaded: LoadedScene) -> dict[tuple[int, int], Overlap]:
    """By keypoints, once: a crop is too small to be placed by itself."""
    keypoints = [find_keypoints(photo / 255) for photo in loaded.photos if loaded.photos[1:]]
    overlaps = {}
    for a, b in combinations(range(len(keypoints)), 2):
        if a and loaded.scene.has_one_target:
            break
        planes = fit_planes(pair_up(keypoints[a], keypoints[b]), 2 * keypoints[a].precision)
        # One for each square, so that crops cover the overlap evenly.
        squares = {
            tuple(point // _ANCHOR_SPACING): (point, match, location.homography)
            for location, pairs in reversed(list(islice(planes, _MOST_PLANES)))
            for point, match in zip(pairs.points, pairs.matches, strict=True)
        }
        if squares:
            here, there, homographies = map(np.array, zip(*squares.values(), strict=True))
            overlaps[a, b] = Overlap(here, homographies)
            overlaps[b, a] = Overlap(there, np.linalg.inv(homographies))
        elif centres := loaded.scene.centres:
            shift = translation(*np.subtract(centres[b], centres[a]))
            overlaps[a, b] = Overlap(np.array([centres[a]], float), shift[None])
    return overlaps


class Pool:
    """At most `pool_size` photos. A larger set passes through, in a seeded order."""

    def __init__(
        self, scenes: Sequence[Scene], task: LoadedTask, config: TrainConfig, readers: Executor
    ) -> None:
        parts = [
            replace(scene, photos=scene.photos[start : start + _MOST_VIEWS])
            for scene in scenes
            for start in range(0, 1 if scene.has_one_target else len(scene.photos), _MOST_VIEWS)
        ]
        self._scenes = [
            parts[n] for n in np.random.default_rng(config.seed).permutation(len(parts))
        ]
        counts = [len(scene.files) for scene in parts]
        self._fits = sum(counts) <= config.pool_size
        self._room = len(parts) if self._fits else max(config.pool_size // max(counts), 1)
        self._task, self._config, self._readers = task, config, readers
        self._held: dict[int, Future[LoadedScene]] = {}
        self._first, self._current = -1, list[LoadedScene]()

    def after(
        self, crops: int, on_read: Callable[[int, int], None] | None = None
    ) -> list[LoadedScene]:
        """The scenes to draw from once the run has had this many crops."""
        first = 0 if self._fits else crops // _CROPS_OF_A_SCENE
        if first != self._first:
            ahead = 0 if self._fits else min(_SCENES_AHEAD, self._room)
            wanted = [(first + n) % len(self._scenes) for n in range(self._room + ahead)]
            self._held = {
                n: self._held.get(n) or self._readers.submit(self._read, self._scenes[n])
                for n in dict.fromkeys(wanted)
            }
            self._first, self._current = first, []
            for number in wanted[: self._room]:
                self._current.append(self._held[number].result())
                if on_read:
                    on_read(len(self._current), self._room)
        return self._current

    def _read(self, scene: Scene) -> LoadedScene:
        loaded = read_scene(scene, self._task, self._config.longest_side)
        return loaded._replace(overlaps=_find_overlaps(loaded))
