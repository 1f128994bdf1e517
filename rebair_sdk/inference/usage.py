"""What the references did to one picture, and how far its input bears that out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.inference.coverage import USAGE_CELL
from rebair_sdk.inference.pipeline import PipelineOutput
from rebair_sdk.ops import blur, to_grey

_ROWS_AT_ONCE = 64 * USAGE_CELL
_CLEAR_USE, _LEAST_CHANGE = 0.5, 0.6 / 255
_LEAST_AREA, _LEAST_AREA_IF_LOCATED = 0.05, 0.001
"""A plain edge fits an edge of any other photo, so one without common keypoints needs more."""
VISIBLE_CHANGE = 2 / 255
"""As RMS. Smaller changes harm about as often as they help."""
_NEW_SHARES = (0.08, 0.32)
"""Of the result's texture energy: with less from references, support is 1, and with more, 0."""

_NOT_FOUND = (
    "nothing of the photo was found in it. Use a photo of the same scene, or crop both to the "
    "part that they share."
)
_TOO_DIFFERENT = (
    "it shows the scene, but is no sharper than the photo, or differs too much in viewpoint, light "
    "or content. Use a sharper photo from nearer the same spot."
)
_NOTHING_NEW = (
    "it fits, but has no detail that the photo lacks. Use a nearer or sharper photo, or a larger "
    "scale."
)


@dataclass(frozen=True)
class ReferenceUse:
    name: str
    share: float
    """The mean of `map`."""
    matched: bool
    """Whether it changed a noticeable part of the image."""
    benefit: float
    """The share of the picture to which it added visible detail."""
    advice: str | None
    """Why it added none, and what to try."""
    _bytes: Tensor = field(repr=False)

    @property
    def map(self) -> Tensor:
        """H/4 x W/4 in 0..1: how far each part of the result heeded this reference."""
        return self._bytes / 255


class Detail(NamedTuple):
    """Both are H/4 x W/4, on the CPU."""

    added: Tensor
    """The RMS of what references changed, in units of 0..1."""
    support: Tensor
    """In 0..1: 1 where the result's texture is in the input too, 0 where it is a reference's."""

    @classmethod
    def of(cls, outcome: PipelineOutput) -> "Detail":
        own = (
            outcome.restored if outcome.recovered is None else outcome.restored + outcome.recovered
        )
        strips = (picture.split(_ROWS_AT_ONCE, 2) for picture in (outcome.image, own))
        moments = torch.cat([_moments(*pair) for pair in zip(*strips, strict=True)], 2)
        change, mean, square = blur(moments)[0].cpu()
        new = change / ((square - mean.square()).clamp(min=0) + change / 4 + VISIBLE_CHANGE**2 * 4)
        least, most = _NEW_SHARES
        return cls(change.sqrt(), ((most - new) / (most - least)).clamp(0, 1))


def _moments(image: Tensor, restored: Tensor) -> Tensor:
    grey, change = to_grey(image), (image - restored).square().mean(1, True)
    return F.avg_pool2d(torch.cat([change, grey, grey.square()], 1), USAGE_CELL, ceil_mode=True)


def summarise_use(
    names: Sequence[str], outcome: PipelineOutput, added: Tensor, held_back: str | None
) -> Iterator[ReferenceUse]:
    """`held_back` is the advice to give if the user's own options may be the cause."""
    if not names:
        return
    usage = outcome.usage
    heeded = sum((use / 255 for use in usage), torch.zeros(()))
    # Any blank area fits any other, so only places that changed count.
    changed, visible = (
        (added > least) & (heeded > _CLEAR_USE) for least in (_LEAST_CHANGE, VISIBLE_CHANGE)
    )
    # References that fit equally well split the attention, so each is held against the leader.
    half_of_leader = usage.amax(0) // 2
    for index, (name, use) in enumerate(zip(names, usage, strict=True)):
        is_located, leads = index in outcome.located, use > half_of_leader
        least = _LEAST_AREA_IF_LOCATED if is_located else _LEAST_AREA
        matched = _area(changed & leads) >= least
        benefit, share = _area(visible & leads) * matched, _area(use / 255)
        fits = matched or (is_located and _area(leads & (heeded > _CLEAR_USE)) > _LEAST_AREA)
        cause = _NOTHING_NEW if fits else _TOO_DIFFERENT if is_located else _NOT_FOUND
        if is_located and share > _LEAST_AREA_IF_LOCATED and not fits and visible.any():
            cause = "another reference shows the same parts better."
        advice = None if benefit >= _LEAST_AREA_IF_LOCATED else (is_located and held_back) or cause
        yield ReferenceUse(name, share, matched, benefit, advice, use)


def _area(cells: Tensor) -> float:
    return float(cells.float().mean())


def in_words(uses: Sequence[ReferenceUse], detail: Detail) -> Iterator[str]:
    for use in uses:
        if use.advice:
            yield f"{use.name}: {'nothing added' if use.matched else 'no match'}: {use.advice}"
        else:
            yield f"{use.name}: added detail to {_percent(use.benefit)} of the picture"
    if not all(use.advice for use in uses):
        alone = _area((detail.added > VISIBLE_CHANGE) & (detail.support < 0.5))
        if alone >= _LEAST_AREA_IF_LOCATED:
            yield f"In {_percent(alone)} of the picture, the detail rests on references alone."
    elif uses and not any(use.matched for use in uses):
        yield "No reference matched."


def _percent(share: float) -> str:
    return f"{max(share, 0.01):.0%}"
