"""Scoring an add-on on whole held-out photos, restored just as users' photos are."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rebair_sdk import samples
from rebair_sdk.data import synthetic_views
from rebair_sdk.data.scenes import Scene, as_target
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.ops import BatchRandom, resize, size_of, to_rgb, with_channels
from rebair_sdk.ops.metrics import psnr
from rebair_sdk.training.dataset import read_scene, split_scenes
from rebair_sdk.training.tasks import LoadedTask
from rebair_sdk.utils.distributed import Processes

_MOST_PICTURES, _FEWEST_SCENES = 4, 4
_LEAST_IMPROVEMENT = 0.01
"""In dB: less is within what rounding changes."""
_SAMPLE_SIDE = 320
_SAMPLE_SCENES = [
    Scene("left", (samples.LEFT, samples.RIGHT)),
    Scene("right", (samples.RIGHT, samples.LEFT)),
]


class _Case(NamedTuple):
    image: Tensor
    references: list[Tensor]
    restored: Tensor
    target: Tensor


def is_better(gains: Sequence[float], others: Sequence[float]) -> bool:
    """By more than the standard error of the scenes' differences."""
    differences = np.subtract(gains, others).tolist()
    error = stdev(differences) / math.sqrt(len(differences)) if differences[1:] else 0
    return fmean(differences) > max(error, _LEAST_IMPROVEMENT)


def choose_scenes(scenes: Sequence[Scene], share: float) -> tuple[list[Scene], list[Scene], str]:
    """Those to train on, those to validate on, and the latter in words.

    Synthetic references flatter an add-on that was trained on them, so real views decide.
    """
    training, held_out = split_scenes(scenes, share)
    if pairs := [scene for scene in held_out or scenes[:_FEWEST_SCENES] if scene.damaged]:
        return training, pairs, _counted(pairs, "held-out pair" if held_out else "training pair")
    real = [scene for scene in held_out if scene.photos[1:]]
    words = [_counted(real, "held-out scene")] if real else []
    if len(real) < _FEWEST_SCENES:
        real, words = real + _SAMPLE_SCENES, [*words, "the package's sample scene"]
    loose = [scene for scene in held_out if not scene.photos[1:]]
    return training + loose, real, " and ".join(words)


def _counted(scenes: Sequence[Scene], noun: str) -> str:
    return f"{len(scenes)} {noun}{'s' * (len(scenes) != 1)}"


class Validation:
    def __init__(
        self, scenes: Sequence[Scene], task: LoadedTask, longest_side: int, processes: Processes
    ) -> None:
        self._cases = [_case(scene, task, longest_side) for scene in processes.share(scenes)]
        self._processes = processes
        self.pictures: list[Tensor] = []
        """Of the last call: input, backbone, result and target side by side, 1 x 3 x H x 4W."""

    @torch.no_grad()
    def gains(self, restorer: Restorer) -> list[float]:
        """In dB over the backbone, for each scene."""
        gains, self.pictures = [], []
        for image, references, bare, target in self._cases:
            size = size_of(target)
            result = restorer(image, references, size[0] / image.shape[2])
            gains.append(psnr(result, target) - psnr(bare, target))
            if len(self.pictures) < _MOST_PICTURES:
                row = resize(image, size), bare, result, target
                self.pictures.append(to_rgb(torch.cat(row, 3)))
        return [gain for share in self._processes.gather(gains) for gain in share]


@torch.no_grad()
def _case(scene: Scene, task: LoadedTask, longest_side: int) -> _Case:
    longest_side = min(longest_side, _SAMPLE_SIDE) if scene in _SAMPLE_SCENES else longest_side
    loaded, channels = read_scene(scene, task, longest_side), task.backbone.spec.channels
    photo, *references = (photo / 255 for photo in loaded.photos)
    target = as_target(as_target(photo, task.grid, 3), task.scale, channels)
    random = BatchRandom([task.degradation.random_for(scene.name)], photo.device)
    if loaded.damaged is None:
        image = task.degradation(target, task.scale, random)
    else:
        height, width = (round(n / task.scale) for n in size_of(target))
        image = with_channels(loaded.damaged[..., :height, :width] / 255, channels)
    if not references:
        _, layers = synthetic_views.compose(photo, photo, np.zeros(1, bool), random)
        homography = synthetic_views.distortion(size_of(photo), 0.05, 5, random.generators[0])
        view, _ = synthetic_views.render(layers, homography[None], photo[:, :2, :1, :1], random)
        references = [view.clamp(0, 1)]
    return _Case(image, references, task.backbone.at_size(image, size_of(target)), target)
