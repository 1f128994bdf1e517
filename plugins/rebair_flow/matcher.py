"""Dense inverse search (Kroeger et al., 2016), the best of several guesses, and the aligner."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rebair_flow.aligner import Aligner
from rebair_flow.clues import Witness
from rebair_sdk import Canvas, Hint, Match, Matcher, enlarge, read_weights, size_of

Array = NDArray[np.float32]

WEIGHTS = Path(__file__).parent / "weights" / "aligner.safetensors"
_FULL_WORTH = 0.9
_SMALLEST_SEARCH = 32


class FlowMatcher(Matcher):
    role, tries_again = "precise", True

    def __init__(self) -> None:
        super().__init__()
        self.aligner = Aligner()
        self.aligner.load_state_dict(read_weights(WEIGHTS))

    def match(self, image: Tensor, reference: Tensor, hint: Hint) -> Match:
        canvas = Canvas(image, reference, hint)
        offsets = rough_offsets(canvas, hint)
        witness = Witness(canvas, image, hint, offsets)
        offsets = unbled(canvas, self.aligner(witness.clues(offsets)).array, 2, 1.0)
        verdict = self.aligner(witness.clues(offsets))
        flow, likeness = canvas.to_match(verdict.array)
        if hint.restored is None:
            return Match(flow, likeness)
        # Flow can be bent until the textures agree. The aligner sees whether it had to be.
        worth = (verdict.shares.sum(0) / _FULL_WORTH).clamp(0.05, 1)[None, None].to(likeness)
        return Match(flow, likeness.sqrt() * enlarge(worth, canvas.cell, size_of(image)))


def rough_offsets(canvas: Canvas, hint: Hint) -> Array:
    offsets = canvas.polish(_optical_flow(canvas), 2)
    if hint.previous is not None:
        offsets = _best(canvas, [offsets, canvas.offsets_of(hint.previous)], 1.5)
    return canvas.polish(unbled(canvas, offsets, 6, 1.5), 1)


def unbled(canvas: Canvas, offsets: Array, distance: int, sigma: float) -> Array:
    """Flow bleeds across the edges of objects; a neighbour's offset is often the right one."""
    return canvas.median(_best(canvas, [offsets, *_neighbours(offsets, distance)], sigma), 3)


def _optical_flow(canvas: Canvas) -> Array:
    cells = canvas.image_cells, canvas.reference_cells(canvas.no_offsets())
    height, width = cells[0].shape
    # Patches of 8 pixels are too coarse for a much enlarged image, unless its cells are doubled.
    zoom = 2 if canvas.cell > 2 else 1
    size = max(width * zoom, _SMALLEST_SEARCH), max(height * zoom, _SMALLEST_SEARCH)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    first, second = (_evenly_lit(picture, size, 2 * zoom) for picture in cells)
    flow = search.calc(first, second, None)  # type: ignore[call-overload]
    flow = cv2.resize(flow, (width, height), interpolation=cv2.INTER_AREA)
    return (flow * (canvas.cell * width / size[0], canvas.cell * height / size[1])).astype(
        np.float32
    )


def _evenly_lit(cells: Array, size: tuple[int, int], sigma: float) -> NDArray[np.uint8]:
    """Texture of about unit contrast everywhere, so that a change of light does not matter."""
    picture = cv2.resize(cells, size, interpolation=cv2.INTER_CUBIC)
    texture = picture - cv2.GaussianBlur(picture, (0, 0), sigma)
    contrast = np.sqrt(cv2.GaussianBlur(texture**2, (0, 0), 1.5 * sigma) + 1e-4)
    return (128 + 40 * texture / contrast).clip(0, 255).astype(np.uint8)


def _neighbours(offsets: Array, d: int) -> list[Array]:
    padded = np.pad(offsets, ((d, d), (d, d), (0, 0)), "edge")
    return [
        padded[: -2 * d, d:-d],
        padded[2 * d :, d:-d],
        padded[d:-d, : -2 * d],
        padded[d:-d, 2 * d :],
    ]


def _best(canvas: Canvas, candidates: Sequence[Array], sigma: float) -> Array:
    winner = np.argmin([canvas.mismatch(offsets, sigma) for offsets in candidates], axis=0)
    return np.take_along_axis(np.stack(candidates), winner[None, :, :, None], 0)[0]
