"""The default method: damage clean pictures as the input was damaged, and learn to see through it.

The paper's teacher is given the damaged input, so its answers are damaged too. Here it is given
clean pictures, once, and the student learns to answer in the same way when they are damaged.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from rebair_sdk.ops import BatchRandom, downsample_bicubic, resize, size_of
from rebair_sdk.ops.degradations import gaussian_noise
from rebair_sdk.plugin import Backbone, make_optimizers
from rebair_srtta.classifiers import diagnose
from rebair_srtta.crops import ZOOM, Turn, at_least, fitted, middle
from rebair_srtta.method import Method, Objective, Observation
from rebair_srtta.student import Student, StudentOptimizer

_MOST_REFERENCES, _HELD_OUT_CROPS, _TRIAL_RATE = 3, 18, 2e-3
_OWN_SIDE, _OWN_SHRINK = 224, 0.75
_SHARES = {"photos": 1, "own": 1, "references": 1.5}
_MOMENTUM, _WARM_UP_STEPS = 0.8, 3
_HEAVY_DAMAGE = 0.03
"""The error, in 0..1, from which the full rate is used."""


class _Source:
    """A clean picture, and the teacher's answer to it. With `holds_out`, a strip is kept back."""

    @torch.no_grad()
    def __init__(
        self, sharp: Tensor, teacher: Backbone, crop: int, holds_out: bool = False
    ) -> None:
        self._sharp = at_least(sharp, ZOOM * crop * (1 + holds_out))
        self._crop, self._scale = crop, teacher.scale
        small = downsample_bicubic(self._sharp, ZOOM)
        # A model that does not enlarge has nothing to add to a clean picture, and may smooth it.
        self._answer = small if teacher.scale == 1 else teacher(small)
        texture = (small - F.avg_pool2d(small, 3, 1, 1, count_include_pad=False)).abs().mean(1)
        texture = F.avg_pool2d(F.avg_pool2d(texture, (1, crop), 1), (crop, 1), 1)[0]
        self._last_row, self._columns = len(texture) - 1, texture.shape[1]
        odds = (texture[: len(texture) - crop * holds_out].flatten().cpu().double() + 1e-3).sqrt()
        self._cumulative_odds = odds.cumsum(0).numpy()

    def draw(self, random: Generator, held_out: bool = False) -> tuple[Tensor, Tensor]:
        """A sharp crop and its answer, with detailed parts more likely."""
        index = np.searchsorted(self._cumulative_odds, random.random() * self._cumulative_odds[-1])
        y, x = divmod(int(index), self._columns)
        y, side = self._last_row if held_out else y, self._crop
        turn, colours = Turn.draw(random), random.permutation(self._sharp.shape[1])
        sharp, answer = (
            turn(picture[:, :, y * k : (y + side) * k, x * k : (x + side) * k])[:, colours]
            for picture, k in ((self._sharp, ZOOM), (self._answer, self._scale))
        )
        return sharp, answer


class TruePairs(Method):
    tolerance, keeps_optimizer_state = 0.97, False

    @staticmethod
    def output(backbone: Backbone, images: Tensor) -> Tensor:
        return backbone(images)

    @staticmethod
    def make_optimizers(weights: list[Tensor]) -> list[Optimizer]:
        return make_optimizers(weights, _MOMENTUM)

    def units(self) -> dict[str, Tensor]:
        """Each tensor's own size, lowered where steps of that size move the output far.

        With one rate for all models, a transformer is ruined before an EDSR has begun to learn.
        """
        student, clean = Student(self.backbone, self.names), self.trial_image
        sizes = {name: weight.square().mean().sqrt() for name, weight in student.snapshot().items()}
        student.backbone.request_precision("fp32")
        sigma, random = np.full(1, 0.08), BatchRandom([np.random.default_rng(0)], clean.device)
        noisy = gaussian_noise(clean, sigma, sigma, random)
        before = student.backbone(noisy)
        loss = (before - self.teacher(clean)).norm()
        StudentOptimizer(student, sizes, self.make_optimizers).learn([loss], _TRIAL_RATE)
        with torch.no_grad():
            sensitivity = ((student.backbone(noisy) - before).std() / _TRIAL_RATE).clamp(min=0.7)
        return {name: size / sensitivity.sqrt() for name, size in sizes.items()}

    @cached_property
    def sources(self) -> list[_Source]:
        return [_Source(photo, self.teacher, self.budget.crop, True) for photo in self.photos]

    def objective(self, observation: Observation) -> Objective:
        return _Objective(self, observation)


class _Objective(Objective):
    def __init__(self, method: TruePairs, observation: Observation) -> None:
        self._teacher, self._budget, self._observation = method.teacher, method.budget, observation
        self._crops_at_once = method.crops_at_once
        self._pools = {"photos": method.sources}
        if references := [self._source(photo) for photo in self._clean_references()]:
            self._pools["references"] = references
        sources = (method.sources[n % len(method.sources)] for n in range(_HELD_OUT_CROPS))
        self._held_out = self._damaged(
            [source.draw(observation.random, held_out=True) for source in sources]
        )
        severity = min(self.error(self._teacher) / _HEAVY_DAMAGE, 1)
        self._rate = self._budget.learning_rate * math.sqrt(severity)

    def losses_at(self, student: Backbone, step: int) -> tuple[Iterator[Tensor], float]:
        random, budget = self._observation.random, self._budget
        # The student's own result teaches what this scene is like, but it never gets fully sharp.
        if step == budget.steps // 2 and "blur" not in self._observation.damage.kinds:
            self._pools["own"] = [self._source(self._own_result(student))]
        odds = np.array([_SHARES[name] for name in self._pools])
        pools = list(self._pools.values())
        chosen = (
            pools[n] for n in random.choice(len(odds), budget.batch_size, p=odds / odds.sum())
        )
        pairs = self._damaged([pool[random.integers(len(pool))].draw(random) for pool in chosen])
        rate = self._rate * min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / budget.steps)
        return self._losses(student, *pairs), rate

    @torch.no_grad()
    def error(self, student: Backbone) -> float:
        return sum(map(float, self._losses(student, *self._held_out)))

    def _losses(self, student: Backbone, images: Tensor, answers: Tensor) -> Iterator[Tensor]:
        count = self._crops_at_once
        for part, due in zip(images.split(count), answers.split(count), strict=True):
            error = student(part) - due
            # Brightness counts for more than colour, as it does to the eye.
            squares = (2 * error.mean(1, keepdim=True).square() + error.square()) / 3
            yield (squares.mean((1, 2, 3)) + 3e-6).sqrt().sum() / len(images)

    def _damaged(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        damage, random = self._observation.damage, self._observation.random
        sharp, answers = (torch.cat(parts) for parts in zip(*pairs, strict=True))
        return damage.degraded(
            downsample_bicubic(damage.blurred(sharp, ZOOM, random), ZOOM), random
        ), answers

    def _source(self, sharp: Tensor) -> _Source:
        return _Source(sharp, self._teacher, self._budget.crop)

    def _clean_references(self) -> Iterator[Tensor]:
        photos = (
            fitted(photo, self._teacher.spec.channels) for photo in self._observation.references
        )
        clean = (photo for photo in photos if not diagnose(downsample_bicubic(photo, ZOOM)).kinds)
        return islice(clean, _MOST_REFERENCES)

    @torch.no_grad()
    def _own_result(self, student: Backbone) -> Tensor:
        """A little smaller than the input, which hides what is left of its damage."""
        part = middle(self._observation.image, _OWN_SIDE)
        height, width = (ZOOM * math.ceil(n * _OWN_SHRINK) for n in size_of(part))
        return resize(student(part).nan_to_num(), (height, width)).clamp(0, 1)
