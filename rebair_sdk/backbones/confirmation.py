"""Checking on a trial photo what was guessed about a model: its range, settings and split."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, product
from typing import Any, NamedTuple

import torch

from rebair_sdk.backbones.frozen import FrozenDecoder, FrozenEncoder, FrozenModel
from rebair_sdk.backbones.trial import TRIAL_SIDE, TrialResult, trial_photo, try_on_photo
from rebair_sdk.errors import RebairError, RebairWarning
from rebair_sdk.ops.sizes import size_of

Settings = Mapping[str, Any]
Rebuild = Callable[[Settings], FrozenModel | None]
"""The model with more settings, if its plugin takes them."""

_REMEDY = "state the right settings in settings=, or with --set"
_USUAL_RANGES = ((0, 1), (0, 255), (-1, 1))
_GAIN_TIMES_SCALE = 3.0
"""Trained models gain more than this over their scale; with a wrong range or setting, less."""
_GAIN_OF_A_DENOISER = 0.5
"""One that gains at all is believed: a wrong range can suit it better, by changing the noise."""
_LEAST_LEAD = 0.3
"""A smaller difference on one small photo says nothing."""
_GAIN_OF_A_SOUND_MODEL = -4.0
"""Models that invent texture lose a few dB to bicubic."""


class Alternative(NamedTuple):
    settings: Settings
    model: FrozenModel
    outcome: TrialResult


def confirm_settings(model: FrozenModel, name: str, rebuilt: Rebuild) -> FrozenModel:
    """The model, or `rebuilt` with the settings that make it restore a trial photo.

    If none does, the guess stays, unless it gives rubbish where other settings give a picture.
    """
    spec = model.spec
    if spec.pixel_range and not (spec.alternatives or spec.preferred):
        return model
    if (guess := try_on_photo(model)) is None:
        return model
    if spec.preferred and (preferred := rebuilt(spec.preferred)):
        outcome = try_on_photo(preferred)
        if outcome and outcome.gain > max(guess.gain - _LEAST_LEAD, _LEAST_LEAD):
            return preferred
    if _is_beyond_doubt(guess, model.scale):
        return model
    others = ((each, other) for each in spec.alternatives if (other := rebuilt(each)))
    best = _best(chain(others, () if spec.pixel_range else _in_other_ranges(model)))
    is_sound = guess.gain > _GAIN_OF_A_SOUND_MODEL
    if best and _wins(best.outcome, guess, model.scale):
        if is_sound and best.settings not in spec.alternatives:
            _warn(f"{name} restores a trial photo only with {_stated(best)}, so those are used")
        return best.model
    if best and best.outcome.changes_detail and not is_sound:
        complaint = f"{name} spoils a trial photo, but not with {_stated(best)}"
        if not guess.is_picture:
            raise RebairError(f"{complaint}: {_REMEDY}.")
        _warn(complaint)
    # An unknown module may be meant to change colours. A plugin's architecture hardly is.
    elif not is_sound and (spec.alternatives or not guess.is_picture):
        doubtful = sorted({key for settings in spec.alternatives for key in settings})
        names = ", ".join(doubtful) or "pixel_range"
        causes = f"it is untrained, or needs {names}"
        _warn(f"The output of {name} does not resemble a trial photo ({causes})")
    return model


def better_range(model: FrozenModel) -> Settings | None:
    """A range in which the model restores the trial photo, if it does not in its own."""
    own = try_on_photo(model)
    if own is None or _is_beyond_doubt(own, model.scale):
        return None
    best = _best(_in_other_ranges(model))
    return best.settings if best and _wins(best.outcome, own, model.scale) else None


def with_agreeing_split(model: FrozenModel, rebuilt: Rebuild) -> FrozenModel | None:
    """The model or the first alternative whose encoder and decoder give the module's output."""
    for candidate in chain([model], map(rebuilt, model.spec.alternatives)):
        if candidate and _split_agrees(candidate):
            return replace(candidate, spec=replace(candidate.spec, alternatives=()))
    return None


@torch.no_grad()
def _split_agrees(model: FrozenModel) -> bool:
    photo = trial_photo(model.spec.channels, (TRIAL_SIDE, TRIAL_SIDE), model.device)
    try:
        with torch.random.fork_rng(devices=[]):
            own = model(photo, model.output_size(photo))
    except Exception:  # Nothing to compare with. Its first real call will explain.
        return True
    try:
        decoded = FrozenDecoder(model)(*FrozenEncoder(model)(photo, size_of(own)))
    except Exception:  # A module that only shares the names of its weights lacks anything else.
        return False
    return decoded.shape == own.shape and torch.allclose(decoded, own, rtol=1e-3, atol=1e-4)


def _best(candidates: Iterable[tuple[Settings, FrozenModel]]) -> Alternative | None:
    tried = ((settings, model, try_on_photo(model)) for settings, model in candidates)
    sound = (
        Alternative(settings, model, outcome)
        for settings, model, outcome in tried
        if outcome and outcome.gain > _GAIN_OF_A_SOUND_MODEL
    )
    return max(sound, key=lambda alternative: alternative.outcome.gain, default=None)


def _in_other_ranges(model: FrozenModel) -> Iterator[tuple[Settings, FrozenModel]]:
    for takes, gives in product(_USUAL_RANGES, repeat=2):
        settings = {"pixel_range": takes} | ({} if gives == takes else {"output_range": gives})
        spec = replace(model.spec, pixel_range=takes, output_range=gives)
        yield settings, replace(model, spec=spec)


def _is_beyond_doubt(outcome: TrialResult, scale: int) -> bool:
    return outcome.gain > (_GAIN_OF_A_DENOISER if scale == 1 else _GAIN_TIMES_SCALE / scale)


def _wins(other: TrialResult, guess: TrialResult, scale: int) -> bool:
    return other.gain > max(_GAIN_TIMES_SCALE / scale, guess.gain + _LEAST_LEAD)


def _stated(alternative: Alternative) -> str:
    return f"settings={json.dumps(alternative.settings)}"


def _warn(complaint: str) -> None:
    warnings.warn(f"{complaint}: {_REMEDY}.", RebairWarning, stacklevel=5)
