"""What a saved add-on records of its matchers, beyond their names."""

import re
import warnings
from collections.abc import Sequence

from rebair_sdk.backbones.fingerprint import fingerprint_of
from rebair_sdk.errors import RebairWarning
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.utils.config import Config
from rebair_sdk.utils.files import PathLike

Option = bool | int | float | str
_PATH = re.compile(r"[/\\]")


class MatcherRecord(Config):
    options: dict[str, Option]
    """For `load_matcher`. Paths are left out: they are private, and lead nowhere for others."""
    weights: str
    """A digest."""


def record_of(matcher: Matcher) -> MatcherRecord:
    options = {
        name: value
        for name, value in matcher.load_options.items()
        if isinstance(value, Option) and name != "weights" and not _PATH.search(str(value))
    }
    return MatcherRecord(options=options, weights=fingerprint_of(matcher, "", 1, {}).weights)


def warn_of_other_matchers(
    folder: PathLike,
    names: Sequence[str | None],
    records: Sequence[MatcherRecord | None],
    matchers: Sequence[Matcher | None],
) -> None:
    """A matcher of another name is the user's choice. One of the same name may be a mistake."""
    for name, record, matcher in zip(names, records, matchers, strict=False):
        if record and matcher and matcher.label == name and record_of(matcher) != record:
            message = (
                f"The add-on {folder} was trained with other weights or options of the matcher "
                f'{name}, so it may help less: pass matchers=load_matcher("{name}", weights=...).'
            )
            warnings.warn(message, RebairWarning, stacklevel=3)
