"""The default method: damage clean pictures as the input was damaged, and learn to see through it.

The paper's teacher is given the damaged input, so its answers are damaged too. Here it is given
clean pictures, once, and the student learns to answer in the same way when they are damaged.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from rebair_sdk.ops import BatchRandom, downsample_bicubic, resize, scaled, size_of
from rebair_sdk.ops.degradations import gaussian_noise
from rebair_sdk.plugin import Backbone, make_optimizers
from rebair_srtta.classifiers import diagnose
from rebair_srtta.crops import ZOOM, Turn, at_least, fitted, middle
from rebair_srtta.evidence import removes_camera_noise, share_borne_out
from rebair_srtta.method import Method, Objective, Observation
from rebair_srtta.student import Student, StudentOptimizer

_MOST_REFERENCES, _HELD_OUT_CROPS, _TRIAL_RATE = 3, 18, 2e-3
_OWN_SIDE, _OWN_SHRINK = 224, 0.75
_SHARES = {"photos": 1, "own": 1, "references": 1.5}
_MOMENTUM, _WARM_UP_STEPS = 0.8, 3
_HEAVY_DAMAGE = 0.03
"""The error, in 0..1, from which the full rate is used."""
_LEAST_GAIN, _HEAD_START = 0.03, 0.5
"""The share of the error that a student must remove, and its rise with the backbone's own."""


class _Source:
    """A clean picture, and the teacher's answer to it. With `holds_out`, a strip is kept back."""

    @torch.no_grad()
    def __init__(self, sharp: Tensor, method: "TruePairs", holds_out: bool = False) -> None:
        crop = method.budget.crop
        self._sharp = at_least(sharp, ZOOM * crop * (1 + holds_out))
        self._crop, self._scale = crop, method.answer_zoom
        small = downsample_bicubic(self._sharp, ZOOM)
        # A model that does not enlarge has nothing to add to a clean picture, and may smooth it.
        self._answer = small if method.scale == 1 else method.output(method.teacher, small)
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
    keeps_optimizer_state = False

    @property
    def answer_zoom(self) -> int:
        """A whole number, so that a crop of an answer lies exactly on that of its picture."""
        return math.ceil(self.scale)

    def output(self, backbone: Backbone, images: Tensor) -> Tensor:
        size = size_of(images)
        return resize(backbone(images, scaled(size, self.scale)), scaled(size, self.answer_zoom))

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
        before = self.output(student.backbone, noisy)
        loss = (before - self.output(self.teacher, clean)).norm()
        StudentOptimizer(student, sizes, self.make_optimizers).learn([loss], _TRIAL_RATE)
        with torch.no_grad():
            moved = (self.output(student.backbone, noisy) - before).std()
        sensitivity = (moved / _TRIAL_RATE).clamp(min=0.7)
        return {name: size / sensitivity.sqrt() for name, size in sizes.items()}

    @cached_property
    def sources(self) -> list[_Source]:
        return [_Source(photo, self, holds_out=True) for photo in self.photos]

    def at_own_size(self, backbone: Backbone, images: Tensor) -> Tensor:
        parts = images.split(self.crops_at_once)
        return torch.cat([resize(self.output(backbone, p), size_of(p)) for p in parts])

    def is_needless(self, observation: Observation) -> bool:
        restore = partial(self.at_own_size, self.teacher)
        return not observation.damage.is_named and removes_camera_noise(restore, observation)

    def objective(self, observation: Observation) -> Objective:
        return _Objective(self, observation)


class _Objective(Objective):
    def __init__(self, method: TruePairs, observation: Observation) -> None:
        self._method, self._budget, self._observation = method, method.budget, observation
        self._pools = {"photos": method.sources}
        if references := [_Source(photo, method) for photo in self._clean_references()]:
            self._pools["references"] = references
        sources = (method.sources[n % len(method.sources)] for n in range(_HELD_OUT_CROPS))
        self._held_out = self._damaged(
            [source.draw(observation.random, held_out=True) for source in sources]
        )
        severity = min(self.error(method.teacher) / _HEAVY_DAMAGE, 1)
        self._rate = self._budget.learning_rate * math.sqrt(severity)

    def losses_at(self, student: Backbone, step: int) -> tuple[Iterator[Tensor], float]:
        random, budget = self._observation.random, self._budget
        # The student's own result teaches what this scene is like, but it never gets fully sharp.
        if step == budget.steps // 2 and "blur" not in self._observation.damage.kinds:
            self._pools["own"] = [_Source(self._own_result(student), self._method)]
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

    @torch.no_grad()
    def share_to_keep(self, student: Backbone, error_ratio: float) -> float:
        if self._observation.damage.is_named:
            return float(error_ratio < 1 - _LEAST_GAIN)
        teacher, (images, answers) = self._method.teacher, self._held_out
        # A backbone that knows this damage learned it from far more pictures than these.
        clean = resize(answers, size_of(images))
        left = (self._method.at_own_size(teacher, images) - clean).norm() / (images - clean).norm()
        if error_ratio >= 1 - _LEAST_GAIN - _HEAD_START * max(1 - float(left), 0):
            return 0
        before, after = (partial(self._method.at_own_size, one) for one in (teacher, student))
        return share_borne_out(before, after, self._observation)

    def _losses(self, student: Backbone, images: Tensor, answers: Tensor) -> Iterator[Tensor]:
        count = self._method.crops_at_once
        for part, due in zip(images.split(count), answers.split(count), strict=True):
            error = self._method.output(student, part) - due
            # Brightness counts for more than colour, as it does to the eye.
            squares = (2 * error.mean(1, keepdim=True).square() + error.square()) / 3
            yield (squares.mean((1, 2, 3)) + 3e-6).sqrt().sum() / len(images)

    def _damaged(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        damage, random = self._observation.damage, self._observation.random
        sharp, answers = (torch.cat(parts) for parts in zip(*pairs, strict=True))
        blurred = damage.blurred(damage.softened(sharp, ZOOM), ZOOM, random)
        images = damage.degraded(downsample_bicubic(blurred, ZOOM), random)
        return images, damage.softened(answers, self._method.answer_zoom)

    def _clean_references(self) -> Iterator[Tensor]:
        photos = (
            fitted(photo, self._method.teacher.spec.channels)
            for photo in self._observation.references
        )
        clean = (photo for photo in photos if not diagnose(downsample_bicubic(photo, ZOOM)).kinds)
        return islice(clean, _MOST_REFERENCES)

    @torch.no_grad()
    def _own_result(self, student: Backbone) -> Tensor:
        """A little smaller than the input, which hides what is left of its damage."""
        part = middle(self._observation.image, _OWN_SIDE)
        height, width = (ZOOM * math.ceil(n * _OWN_SHRINK) for n in size_of(part))
        return resize(self._method.output(student, part).nan_to_num(), (height, width)).clamp(0, 1)
