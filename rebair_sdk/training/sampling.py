"""Choosing, on the host, which squares of which photos make one example."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from torch import Tensor

from rebair_sdk.data.scenes import Scene
from rebair_sdk.data.synthetic_views import distortion, placing_error
from rebair_sdk.ops import mirror_to, size_of
from rebair_sdk.ops.homographies import Homography, map_points, resizing, translation
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.dataset import LoadedScene
from rebair_sdk.training.tasks import LoadedTask

_ZOOMS, _ZOOM_ODDS = np.array([1, 0.8, 0.64, 0.5]), np.array([0.55, 0.2, 0.15, 0.1])
_REFERENCE_COUNTS = (1, 3, 1, 2, 1, 5, 1, 2)
"""Examples take them in turn, so that batches come in few shapes."""
_ODDS_OF_A_SCENE, _SYNTHETIC_SHARES = (0.15, 0.5, 1), (0.7, 0.2, 0.2)
"""For a photo with no view that overlaps it, with fewer than are wanted, and with enough."""
_COPY_SHARE, _LOOK_ALIKE_SHARE = 0.15, 0.12
"""Of the examples without a real view."""
_TRIES_FOR_ANOTHER_SCENE = 20


class Window(NamedTuple):
    """A square of a photo, which is then resized to the side that all share."""

    photo: Tensor
    top: int
    left: int
    side: int

    def pixels(self) -> Tensor:
        return mirror_to(self.photo, (self.side, self.side), (self.top, self.left))

    def from_photo(self, side: int) -> Homography:
        return resizing((self.side,) * 2, (side,) * 2) @ translation(-self.left, -self.top)


class ReferenceWindow(NamedTuple):
    kind: Literal["real", "synthetic", "copy", "unrelated"]
    """A copy is the target itself, but for what was edited: a user's original."""
    window: Window
    homography: Homography
    """From the target's window to this one, both resized."""


class Example(NamedTuple):
    target: Window
    """The crop, with the margin all round."""
    damaged: Window | None
    other: Window
    """Of another scene, if there is one."""
    references: list[ReferenceWindow]


def _are_unrelated(first: Scene, second: Scene) -> bool:
    return first.name != second.name and set(first.photos).isdisjoint(second.photos)


class Sampler:
    def __init__(
        self, scenes: Sequence[LoadedScene], task: LoadedTask, config: TrainConfig
    ) -> None:
        assert config.crop
        self._scenes, self._task, self._config = scenes, task, config
        self.crop = task.crop_side(config.crop)
        margin = self.crop // 3 if config.reference_margin is None else config.reference_margin
        self.margin = math.ceil(margin / task.grid) * task.grid
        self.side = self.crop + 2 * self.margin

    def draw(self, number: int, random: Generator) -> Example:
        config, count = self._config, self._config.max_references
        if config.spoil_references:
            count = min(_REFERENCE_COUNTS[number % len(_REFERENCE_COUNTS)], count)
        while True:
            loaded = self._scenes[int(random.integers(len(self._scenes)))]
            own = 0 if loaded.scene.has_one_target else int(random.integers(len(loaded.photos)))
            views = [n for n in random.permutation(len(loaded.photos)).tolist() if n != own]
            located = [n for n in views if (own, n) in loaded.overlaps]
            grade = bool(located) + (len(located) >= min(count, 3))
            if random.random() < _ODDS_OF_A_SCENE[grade]:
                break
        if config.spoil_references and random.random() < _SYNTHETIC_SHARES[grade]:
            views = located = []
        anchors = loaded.overlaps[own, located[0]].anchors if located else None
        target, damaged = self._target(loaded, loaded.photos[own], anchors, random)
        views = sorted(views, key=lambda view: view not in located)
        if views:
            chosen = (views[n % len(views)] for n in range(count))
            references = [self._real(loaded, own, view, target, random) for view in chosen]
        else:
            references = self._from_one_photo(target, count, random)
        for _ in range(_TRIES_FOR_ANOTHER_SCENE):
            other = self._scenes[int(random.integers(len(self._scenes)))]
            if differs := _are_unrelated(loaded.scene, other.scene):
                break
        centre = random.random(2) * size_of(other.photos[0])[::-1]
        window = self._window(other.photos[0], centre, 1)
        if differs and random.random() < config.unrelated_share:
            references[-1] = ReferenceWindow("unrelated", window, np.eye(3))
        return Example(target, damaged, window, references)

    def _from_one_photo(
        self, target: Window, count: int, random: Generator
    ) -> list[ReferenceWindow]:
        size, draw = (self.side,) * 2, random.random() if self._config.spoil_references else 1
        if draw < _LOOK_ALIKE_SHARE:
            # The same textures and patterns, but not the same place: like a similar scene.
            centres = random.random((count, 2)) * size_of(target.photo)[::-1]
            windows = (self._window(target.photo, c, self.side / target.side) for c in centres)
            return [ReferenceWindow("real", window, np.eye(3)) for window in windows]
        moves = (distortion(size, 0.1, 0.5, random) for _ in range(count))
        references = [ReferenceWindow("synthetic", target, move) for move in moves]
        if draw < _LOOK_ALIKE_SHARE + _COPY_SHARE:
            references[0] = ReferenceWindow("copy", target, distortion(size, 0.01, 2, random))
        return references

    def _target(
        self, loaded: LoadedScene, photo: Tensor, anchors: np.ndarray | None, random: Generator
    ) -> tuple[Window, Window | None]:
        size, task = np.array(size_of(photo)[::-1]), self._task
        if loaded.scene.centres:
            return self._window(photo, np.array(loaded.scene.centres[0]), 1, self.margin), None
        centre = random.random(2) * size
        if anchors is not None:
            centre = random.choice(anchors) + random.uniform(-0.4, 0.4, 2) * self.crop
        if loaded.damaged is None or not task.takes_pairs:
            odds = _ZOOM_ODDS * ((_ZOOMS == 1) | (size.min() * _ZOOMS >= self.side))
            zoom = random.choice(_ZOOMS, p=odds / odds.sum())
            return self._window(photo, centre, zoom, self.margin), None
        _, top, left, side = self._window(photo, centre, 1, self.margin)
        place = top // task.grid * task.grid, left // task.grid * task.grid, side
        in_input = (round(n / task.scale) for n in place)
        return Window(photo, *place), Window(loaded.damaged, *in_input)

    def _real(
        self, loaded: LoadedScene, own: int, view: int, target: Window, random: Generator
    ) -> ReferenceWindow:
        photo, to_window = loaded.photos[view], target.from_photo(self.side)
        centre = np.array([target.left, target.top]) + (target.side - 1) / 2
        anchor, plane = centre, resizing(size_of(target.photo), size_of(photo))
        if overlap := loaded.overlaps.get((own, view)):
            nearest = np.linalg.norm(overlap.anchors - centre, axis=1).argmin()
            anchor, plane = overlap.anchors[nearest], overlap.homographies[nearest]
        # Its tangent at the anchor, which has no horizon.
        spot, *steps = map_points(plane / (plane[2] @ [*anchor, 1]), anchor + np.eye(3, 2, -1))
        linear = np.eye(3)
        linear[:2, :2] = np.transpose(steps - spot)
        plane = translation(*spot) @ linear @ translation(*-anchor)
        # As when restoring, a larger view is reduced to a little over the image's scale.
        sizes = math.sqrt(abs(np.linalg.det(linear))) * _ZOOMS / to_window[0, 0]
        zoom = _ZOOMS[abs(np.log(sizes + 1e-6) - random.normal(0.12, 0.12)).argmin()]
        window = self._window(photo, map_points(plane, centre[None])[0] + 0.5, zoom)
        homography = window.from_photo(self.side) @ plane @ np.linalg.inv(to_window)
        if self._config.spoil_references:
            homography = homography @ placing_error((self.side,) * 2, random)
        return ReferenceWindow("real", window, homography)

    def _window(self, photo: Tensor, centre: np.ndarray, zoom: float, overhang: int = 0) -> Window:
        """About (x, y), but moved into the photo, or centred if that is too small."""
        side = round(self.side / zoom)
        spare = np.array(size_of(photo)[::-1]) - side
        corner = np.clip(centre - side / 2, -overhang, spare + overhang)
        corner = np.where(spare + 2 * overhang < 0, spare / 2, corner)
        return Window(photo, round(corner[1]), round(corner[0]), side)
