"""Dense inverse search (Kroeger et al., 2016), then the best of several guesses at each cell."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk import Canvas, Hint, Match, Matcher

Array = NDArray[np.float32]

_NEIGHBOUR_DISTANCE = 6
_SMALLEST_SEARCH = 32


class FlowMatcher(Matcher):
    role = "precise"

    def match(self, image: Tensor, reference: Tensor, hint: Hint) -> Match:
        canvas = Canvas(image, reference, hint)
        offsets = canvas.polish(_optical_flow(canvas), 2)
        if hint.previous is not None:
            offsets = _best(canvas, [offsets, canvas.offsets_of(hint.previous)])
        # Flow bleeds across the edges of objects; a neighbour's offset is often the right one.
        offsets = _best(canvas, [offsets, *_neighbours(offsets)])
        return canvas.to_match(canvas.polish(canvas.median(offsets, 3), 3))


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


def _neighbours(offsets: Array) -> list[Array]:
    d = _NEIGHBOUR_DISTANCE
    padded = np.pad(offsets, ((d, d), (d, d), (0, 0)), "edge")
    return [
        padded[: -2 * d, d:-d],
        padded[2 * d :, d:-d],
        padded[d:-d, : -2 * d],
        padded[d:-d, 2 * d :],
    ]


def _best(canvas: Canvas, candidates: Sequence[Array]) -> Array:
    winner = np.argmin([canvas.mismatch(offsets, 1.5) for offsets in candidates], axis=0)
    return np.take_along_axis(np.stack(candidates), winner[None, :, :, None], 0)[0]
