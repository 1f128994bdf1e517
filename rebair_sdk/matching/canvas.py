"""Sub-pixel alignment, for matchers to finish with.

Only the image's cells (its pixels before it was enlarged) can be trusted. So the reference is
warped at full size, then reduced as the input was, and compared cell by cell. Unlike blurring both
pictures, this reproduces the input's aliasing, which says much about position.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.matching.geometry import inside, pixel_grid, project, sample, translation
from rebair_sdk.matching.matcher import Hint, Match
from rebair_sdk.matching.smoothing import smooth_step
from rebair_sdk.pixels import cubic, enlarge, pad_to, reduce, round_up, size_of, to_grey

Array = NDArray[np.float32]

_MARGIN_CELLS = 16
_NOISE_FLOOR = 2e-5
_BLURS = (2.0, 1.4, 1.1, 0.9, 0.75, 0.6, 0.5)
_DERIVATIVE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12


def _blur(values: Array, sigma: float) -> Array:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma), np.float32)


def _to_array(planes: Tensor) -> Array:
    return planes[0].permute(1, 2, 0).squeeze(2).float().contiguous().cpu().numpy()


def _to_planes(values: Array) -> Tensor:
    return torch.from_numpy(np.atleast_3d(values)).permute(2, 0, 1)[None]


def _bicubic_kernel(cell: int) -> Array:
    taps = 4 * cell - cell % 2
    kernel = cubic((torch.arange(taps) - (taps - 1) / 2) / cell)
    return (kernel / kernel.sum()).numpy()


class Canvas:
    """A reference laid over an image by the hint's homography, with a margin all round.

    Both are 1 x 3 x H x W in 0..1. *Offsets* are h x w x 2 arrays: for each cell of the image, the
    (dx, dy) in pixels that the homography leaves over. Without a homography, the canvas is the
    reference as it is. The work is done on the CPU.
    """

    def __init__(self, image: Tensor, reference: Tensor, hint: Hint) -> None:
        self.cell = max(hint.scale, 2)
        self._image_size, self._reference_size = size_of(image), size_of(reference)
        self._device, self._kernel = image.device, _bicubic_kernel(self.cell)
        size, view = round_up(self._image_size, self.cell), _to_array(to_grey(reference))
        self.margin, self._homography = 0, np.eye(3)
        if hint.homography is not None:
            self.margin = _MARGIN_CELLS * max(self.cell, 4)
            self._homography = hint.homography @ translation(-self.margin, -self.margin)
            view = np.asarray(
                cv2.warpPerspective(
                    view,
                    self._homography,
                    (size[1] + 2 * self.margin, size[0] + 2 * self.margin),
                    flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
                    borderMode=cv2.BORDER_REPLICATE,
                ),
                np.float32,
            )
        self.size = view.shape[0], view.shape[1]
        self.view = view
        slopes = [cv2.filter2D(view, -1, kernel) for kernel in (_DERIVATIVE, _DERIVATIVE.T)]
        self._view_and_slopes = np.asarray(cv2.merge([view, *slopes]), np.float32)
        self._pixels = _to_array(pixel_grid(size) + self.margin)
        self.centres = self._pixels[:: self.cell, :: self.cell] + (self.cell - 1) / 2
        """h x w x 2: where each cell lies on the canvas."""
        self.image_cells = _to_array(
            to_grey(reduce(image, self.cell) if hint.cells is None else hint.cells)
        )
        self._texture = self.image_cells - _blur(self.image_cells, 1)
        self.softness = 0.0
        """In cells: the blur that makes the reference as soft as the image."""
        if hint.homography is not None:
            self.softness = self._extra_blur()

    def no_offsets(self) -> Array:
        return np.zeros_like(self.centres)

    def reference_points(self, points: Tensor) -> Tensor:
        """Where 1 x 2 x H x W points of the canvas lie in the reference."""
        return project(self._homography, points)

    def reference_cells(self, offsets: Array) -> Array:
        """h x w, grey: what `image_cells` should equal if the offsets are right."""
        return self.softened(self.reduce(self._warp(self.view, offsets)))

    def warp(self, offsets: Array) -> Array:
        """H x W x 3, in whole cells: the reference in grey, and its slopes along x and y."""
        return self._warp(self._view_and_slopes, offsets)

    def grey(self, picture: Tensor) -> Array:
        """A 1 x C x H x W picture of the image's size as H x W, in whole cells."""
        return _to_array(pad_to(to_grey(picture), round_up(self._image_size, self.cell)))

    def reduce(self, values: Array) -> Array:
        """From pixels to cells, as the input was reduced."""
        filtered, start = cv2.sepFilter2D(values, -1, self._kernel, self._kernel), self.cell // 2
        return np.ascontiguousarray(filtered[start :: self.cell, start :: self.cell], np.float32)

    def softened(self, cells: Array) -> Array:
        return _blur(cells, self.softness) if self.softness else cells

    def exists(self, offsets: Array) -> Array:
        """h x w: 1 where the offset leads onto the reference, and otherwise 0."""
        points = _to_planes(self.centres + offsets)
        return _to_array(
            inside(points, self.size) & inside(self.reference_points(points), self._reference_size)
        )

    def mismatch(self, offsets: Array, sigma: float) -> Array:
        """h x w: the mean error in texture, whatever the light, within `sigma` cells."""
        texture = self.reference_cells(offsets)
        texture -= _blur(texture, 1)
        texture *= _contrast(self._texture, texture) * self.exists(offsets)
        return _blur(np.abs(texture - self._texture), sigma)

    def polish(self, offsets: Array, steps: int, rough: bool = False) -> Array:
        """Gauss-Newton steps. `rough` ones cope with errors of about a cell, but blur edges."""
        band, window = (2.0, 1.5) if rough else (0.9, 0.6)
        own = self.image_cells - _blur(self.image_cells, band)
        for _ in range(steps):
            warped = self.softened(self.reduce(self.warp(offsets)))
            warped -= _blur(warped, band)
            texture, dx, dy = warped.transpose(2, 0, 1) * _contrast(own, warped[..., 0])
            error = own - texture
            # Where the two disagree whatever the offset, the neighbours decide.
            trust = self.exists(offsets) / (_blur(error**2, 0.9) + _NOISE_FLOOR / 10)
            goal = error + dx * offsets[..., 0] + dy * offsets[..., 1]
            terms = [
                _blur(trust * term, window)
                for term in (dx * dx, dy * dy, dx * dy, dx * goal, dy * goal)
            ]
            start = _to_planes(offsets)[0].contiguous()
            step = smooth_step(start, torch.from_numpy(np.stack(terms)))
            offsets = offsets + _to_array(step[None]).clip(-self.cell / 2, self.cell / 2)
        return offsets

    def offsets_of(self, match: Match) -> Array:
        centres = _to_planes(self.centres)
        nearest = (centres - self.margin).floor()
        points = sample(match.flow.cpu(), nearest, "nearest") + nearest
        offsets = project(np.linalg.inv(self._homography), points) - nearest - self.margin
        return _to_array(offsets.clamp(-max(self.size), max(self.size)))

    def offsets_from_blocks(self, shifts: Tensor, side: int) -> Array:
        """From 1 x 2 x h' x w' offsets, one for each block of `side` x `side` pixels."""
        blocks = (_to_planes(self.centres) - self.margin + 0.5) / side - 0.5
        return _to_array(sample(shifts.cpu(), blocks, "nearest"))

    @staticmethod
    def median(offsets: Array, side: int) -> Array:
        """Without lone outliers. `side` is 3 or 5."""
        return np.dstack([cv2.medianBlur(part, side) for part in cv2.split(offsets)])

    def to_match(self, offsets: Array) -> Match:
        """At the image's size and on its device, as confident as the textures are alike."""
        height, width = self._image_size
        points = self.reference_points(_to_planes(self._dense(offsets)[:height, :width]))
        strength = _blur(np.abs(self._texture), 1.5) + _NOISE_FLOOR**0.5 / 2
        likeness = np.exp(-3 * (self.mismatch(offsets, 1.5) / strength) ** 2)
        confidence = enlarge(_to_planes(likeness), self.cell, self._image_size)
        match = Match(
            (points - pixel_grid(self._image_size)).to(self._device), confidence.to(self._device)
        )
        return match.within(self._reference_size)

    def _extra_blur(self) -> float:
        cells, exists = self.reference_cells(self.no_offsets()), self.exists(self.no_offsets())

        def sharpness(picture: Array) -> float:
            fine, coarse = picture - _blur(picture, 0.7), _blur(picture, 1.5) - _blur(picture, 4)
            return float((np.abs(fine) * exists).sum() / ((np.abs(coarse) * exists).sum() + 1e-6))

        own = sharpness(self.image_cells)
        enough = (sigma for sigma in _BLURS if sharpness(_blur(cells, sigma)) >= own)
        return next(enough, 0.0)

    def _dense(self, offsets: Array) -> Array:
        height, width = self._pixels.shape[:2]
        return self._pixels + np.asarray(cv2.resize(offsets, (width, height)), np.float32)

    def _warp(self, values: Array, offsets: Array) -> Array:
        warped = cv2.remap(
            values, self._dense(offsets), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        return np.asarray(warped, np.float32)


def _contrast(own: Array, other: Array) -> Array:
    """The local factor that gives `other` the strength of `own`."""
    own_energy, other_energy = (_blur(texture**2, 2) + _NOISE_FLOOR for texture in (own, other))
    return np.sqrt(own_energy / other_energy).clip(0.3, 3)
