"""From a scene to what is restored and what is scored, by its benchmark's protocol."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.data.datasets import CORRUPTION_PROTOCOL
from rebair_sdk.data.degradations import Degradation
from rebair_sdk.data.scenes import Scene, as_target, read_pair
from rebair_sdk.errors import RebairError
from rebair_sdk.io import read_photo
from rebair_sdk.ops.metrics import SSIM_WINDOW
from rebair_sdk.ops.sizes import size_of

ReferenceChoice = Callable[[Sequence[int]], list[Sequence[int]]]
"""The sets of a scene's references to try, by index. The one with the best PSNR counts."""


class Case(NamedTuple):
    image: Tensor
    references: list[Tensor]
    target: Tensor
    """The top left of the result is held against it."""
    border: int


def reference_choice(text: str) -> ReferenceChoice:
    text = text.lower().replace(" ", "")
    if text in ("all", "none"):
        return lambda references: [references if text == "all" else []]
    if text == "best":
        return lambda references: [[one] for one in references] or [[]]
    if found := re.fullmatch(r"(first|last):([1-9][0-9]{0,3})", text):
        part = slice(int(found[2])) if found[1] == "first" else slice(-int(found[2]), None)
        return lambda references: [references[part]]
    raise RebairError(f"The references must be all, none, best, first:N or last:N, not '{text}'.")


def make_case(
    scene: Scene, degradation: Degradation, scale: float, channels: int, seed: int
) -> Case:
    protocol, (path, *others) = scene.protocol, scene.photos
    border = (CORRUPTION_PROTOCOL if degradation.corruption else protocol).border
    references = [read_photo(other) for other in others]
    if scene.damaged:
        target, image = read_pair(path, scene.damaged, scale, channels)
    else:
        target = image = as_target(read_photo(path), scale, channels)
    if min(size_of(target)) < (smallest := 2 * border + SSIM_WINDOW):
        raise RebairError(f"{path} is too small to score: each side needs {smallest} pixels.")
    if protocol.crops_references:
        references = [as_target(photo, scale, photo.shape[1]) for photo in references]
    if protocol.least_canvas is not None:
        image, *references = _on_one_canvas([image, *references], protocol.least_canvas, scale)
    if not scene.damaged:
        image = degradation(image, scale, degradation.random_for(scene.name, seed))
    return Case(image, references, target, border)


def _on_one_canvas(photos: Sequence[Tensor], least: int, scale: float) -> list[Tensor]:
    height, width = (
        round(math.ceil(max(least, *sides) / scale) * scale)
        for sides in zip(*map(size_of, photos), strict=True)
    )
    return [F.pad(p, (0, width - p.shape[3], 0, height - p.shape[2])) for p in photos]
