"""SRTTA, image by image: diagnose, train a copy, check it, and remember it."""

import copy
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rebair_sdk import Adaptation, RebairError, RebairWarning, load_moments, moments_of
from rebair_sdk.plugin import Backbone, PathLike, read_photos
from rebair_srtta.classifiers import PublishedClassifier, diagnose
from rebair_srtta.config import SrttaConfig
from rebair_srtta.crops import fitted, middle
from rebair_srtta.damage import Damage, parse_damage
from rebair_srtta.method import Method, Observation
from rebair_srtta.second_order import SecondOrder
from rebair_srtta.state import State
from rebair_srtta.student import Student, StudentOptimizer
from rebair_srtta.true_pairs import TruePairs

PHOTOS = Path(__file__).parent / "photos"
_MOST_PHOTOS, _LARGEST_SCALE, _DIVERGED = 64, 8, 3.0
_SOFT = "The photo is only soft, so nothing was adapted. To sharpen it, set damage=blur."
_ONE_AT_A_TIME = threading.Lock()


class Srtta(Adaptation):
    """The options are the fields of `SrttaConfig`."""

    def __init__(self, **options: Any) -> None:
        self.config = config = SrttaConfig(**options)
        is_named = config.damage.strip().lower() != "auto"
        self._named = parse_damage(config.damage) if is_named else None
        self._published = PublishedClassifier(config.classifier) if config.classifier else None
        photos = read_photos(PHOTOS if config.clean_photos is None else config.clean_photos)
        self._photos = [fitted(photo, 3) for photo in islice(photos, _MOST_PHOTOS + 1)]
        if not 1 <= len(self._photos) <= _MOST_PHOTOS:
            raise RebairError(f"Give 1 to {_MOST_PHOTOS} clean photos.")
        self._methods: dict[tuple[Any, ...], Method] = {}
        self._start = self._latest = State.load(config.state) if config.state else State()

    @property
    def carries_over(self) -> bool:
        return self.config.mode != "image" and self.config.steps != 0

    def start_domain(self) -> None:
        if self.config.mode == "domain":
            self._latest = self._start

    def reset(self) -> None:
        """Forget all that was learned or loaded."""
        self._start = self._latest = State()

    def save(self, path: PathLike) -> None:
        """Write the state after the last image that was adapted to."""
        self._latest.save(path)

    def load(self, path: PathLike) -> None:
        """Start from a saved state: each image, each domain, or the lifelong run."""
        self._start = self._latest = State.load(path)

    def diagnose(self, image: Tensor) -> Damage:
        """For 1 x C x H x W in 0..1. With no `kinds`, it is clean."""
        damage = diagnose(image)
        if self._named is not None:
            return damage.as_named(self._named, is_grey=bool((image == image[:, :1]).all()))
        return replace(damage, kinds=self._published.kinds(image)) if self._published else damage

    def adapt(self, backbone: Backbone, image: Tensor, references: Sequence[Tensor]) -> Backbone:
        return self.adapt_for_scale(backbone, image, references, backbone.scale)

    def adapt_for_scale(
        self, backbone: Backbone, image: Tensor, references: Sequence[Tensor], scale: float
    ) -> Backbone:
        # A model that rebuilds its weights as it runs has its true ones only after a run.
        with torch.no_grad():
            backbone(middle(image, 1))
        fingerprint = backbone.fingerprint().weights
        with _ONE_AT_A_TIME if self.carries_over else nullcontext():
            start = self._latest if self.carries_over else self._start
            _check_fit(start, backbone, fingerprint)
            method, damage = self._method_for(backbone, fingerprint, scale), self.diagnose(image)
            if self._named is None and self.config.preset == "default":
                damage = damage.sparing_softness(scale, self.config.mode == "domain")
            if damage.is_soft and not damage.kinds:
                return _unchanged(backbone, _SOFT)
            if not damage.kinds:
                return _unchanged(backbone, "No damage was found, so nothing was adapted.")
            if not method.budget.steps:
                student = Student(backbone, list(start.weights), start.weights)
                return student.finished("The saved state was used as it is.")
            random = np.random.default_rng([self.config.seed, start.images])
            observation = Observation(image, references, damage, random)
            if method.is_needless(observation):
                return _unchanged(
                    backbone, f"The backbone removes {damage}, so it was not adapted."
                )
            return self._train(
                backbone, method, observation, replace(start, fingerprint=fingerprint)
            )

    def _method_for(self, backbone: Backbone, fingerprint: str, scale: float) -> Method:
        scale = min(max(scale, 1), _LARGEST_SCALE) if backbone.spec.any_scale else backbone.scale
        key = backbone, fingerprint, scale, backbone.device, backbone.fast_precision
        if (method := self._methods.get(key)) is None:
            photos = [fitted(p, backbone.spec.channels).to(backbone.device) for p in self._photos]
            kind = SecondOrder if self.config.preset == "paper" else TruePairs
            method = kind(backbone, scale, photos, self.config)
            self._methods = {key: method}
        return method

    def _train(
        self, backbone: Backbone, method: Method, observation: Observation, start: State
    ) -> Backbone:
        student = Student(backbone, list({*method.step_sizes, *start.weights}), start.weights)
        optimizer, objective = (
            StudentOptimizer(student, method.step_sizes, method.make_optimizers),
            method.objective(observation),
        )
        if method.keeps_optimizer_state and start.weights.keys() == set(method.step_sizes):
            load_moments(optimizer.optimizers, start.moments)
        for step in range(method.budget.steps):
            optimizer.learn(*objective.losses_at(student.backbone, step))
        error, before = objective.error(student.backbone), objective.error(method.teacher)
        with torch.no_grad():
            is_finite = student.backbone(middle(observation.image, 64)).isfinite().all()
        if not (is_finite and error <= _DIVERGED * before):
            note = f"Adapting to {observation.damage} diverged, so the backbone was used as it is."
            warnings.warn(note, RebairWarning, stacklevel=1)
            return _unchanged(backbone, note)
        share = objective.share_to_keep(student.backbone, error / before)
        if not share:
            return _unchanged(
                backbone, f"Adapting to {observation.damage} did not help, so it was undone."
            )
        if share < 1:
            own = dict(backbone.module.named_parameters())
            student.assign({n: own[n].lerp(w, share) for n, w in student.snapshot().items()})
        self._latest = replace(
            start,
            backbone=backbone.name,
            images=start.images + 1,
            weights=student.snapshot(),
            moments=moments_of(optimizer.optimizers) if method.keeps_optimizer_state else {},
        )
        return student.finished(f"Adapted to {observation.damage}.")


def _unchanged(backbone: Backbone, note: str) -> Backbone:
    same = copy.copy(backbone)
    same.note = note
    return same


def _check_fit(state: State, backbone: Backbone, fingerprint: str) -> None:
    shapes = {name: weight.shape for name, weight in backbone.module.named_parameters()}
    fits = all(shapes.get(name) == weight.shape for name, weight in state.weights.items())
    if state.weights and not (fits and state.fingerprint == fingerprint):
        raise RebairError(
            f"The adapted state was made for {state.backbone}, and {backbone.name} has other "
            "weights: use that backbone, or start afresh."
        )
