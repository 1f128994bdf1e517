"""What a saved add-on records of its matchers, beyond their names."""

import os
import re
import warnings
from collections.abc import Sequence

from rebair_sdk.backbones.fingerprint import fingerprint_of
from rebair_sdk.errors import RebairWarning
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.utils.config import Config

Option = bool | int | float | str
_PATH, _WORD = re.compile(r"[/\\]"), re.compile(r"\w[\w-]{0,63}")
_RESERVED = ("weights", "name", "hook", "kind")
"""The last three are arguments of the functions that pass options on."""
_LARGEST_NUMBER = 4096


class MatcherRecord(Config):
    options: dict[str, Option]
    """For `load_matcher`. Paths are left out: they are private, and lead nowhere for others."""
    weights: str
    """A digest."""


def record_of(matcher: Matcher) -> MatcherRecord:
    options = {k: value for k, value in matcher.load_options.items() if isinstance(value, Option)}
    digest = fingerprint_of(matcher, "", 1, {}).weights
    return without_paths(MatcherRecord(options=options, weights=digest))


def without_paths(record: MatcherRecord) -> MatcherRecord:
    options = {
        key: value
        for key, value in record.options.items()
        if key != "weights" and not _PATH.search(str(value))
    }
    return MatcherRecord(options=options, weights=record.weights)


def harmless_options(addon: str, matcher: str, record: MatcherRecord | None) -> dict[str, Option]:
    """A stranger may have written them, so none may name a file or an address, or be huge."""
    options = record.options if record else {}
    kept = {k: value for k, value in options.items() if k not in _RESERVED and _is_harmless(value)}
    if left_out := [key for key in options if key not in kept]:
        message = (
            f"The add-on {addon} sets {', '.join(left_out)} of the matcher {matcher}, which was "
            "ignored as unsafe: if you trust it, give that to load_matcher and pass matchers=."
        )
        warnings.warn(message, RebairWarning, stacklevel=1)
    return kept


def _is_harmless(value: Option) -> bool:
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value)) and not os.path.lexists(value)
    return abs(value) <= _LARGEST_NUMBER


def warn_of_other_matchers(
    addon: str,
    names: Sequence[str | None],
    records: Sequence[MatcherRecord | None],
    matchers: Sequence[Matcher | None],
) -> None:
    """A matcher of another name is the user's choice. One of the same name may be a mistake."""
    for name, record, matcher in zip(names, records, matchers, strict=False):
        if record and matcher and matcher.label == name and record_of(matcher) != record:
            message = (
                f"The add-on {addon} was trained with other weights or options of the matcher "
                f'{name}, so it may help less: pass matchers=load_matcher("{name}", weights=...).'
            )
            warnings.warn(message, RebairWarning, stacklevel=3)
