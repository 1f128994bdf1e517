"""How a warped reference agrees with the image, in four bands. Nothing here is learned.

The planes, their order and their scaling are part of the weights' format.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import WIDE, blur, downsample, gradients, neighbours
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.reference_batch import CELL, ReferenceBatch

BANDS = 4
PICTURES = 2
"""A reference is compared with the result so far, and with the enlarged input."""
STEPS = BANDS * PICTURES
PLANES_OF_A_BAND = {
    "step": 2 * PICTURES,
    "correlation": PICTURES,
    "log_mismatch": PICTURES,
    "log_image_energy": PICTURES,
    "log_reference_energy": 1,
    "edge_direction": 2,
}
PLANES = BANDS * sum(PLANES_OF_A_BAND.values())

NOISE_FLOOR = 1e-6
"""In squared units of 0..1: about the energy that rounding to 8 bits leaves in a band."""

_PIXELS_ACROSS_A_CELL = (CELL, CELL // 2, 1, 1)
_MIDDLE_BANDS = slice(1, 3)
_MOST_SHARPENING = 8
"""A result with more times the input's energy has invented texture, which no reference has."""
_DAMPING, _LONGEST_STEP, _MOST_CONTRAST = 0.05, 4, 4


def log_energy(energy: Tensor) -> Tensor:
    """About -1.5 for noise, and 1.5 for strong texture."""
    return energy.log().div_(3).add_(3)


def _bands(planes: Tensor) -> list[Tensor]:
    """From fine to coarse: at full size, at half size, and two with one value for each cell."""
    half, cells = downsample(planes, 2), downsample(planes, CELL)
    soft = blur(cells)
    return [planes - blur(planes), half - blur(half), cells - soft, soft - blur(soft, WIDE)]


def _cell_products(first: Tensor, second: Tensor, side: int) -> Tensor:
    """N x AB x h x w: each of A planes times each of B, averaged over squares of side 1, 2 or 4."""
    first, second = first[:, :, None], second[:, None]
    # Row by row, so that the products never exist at full size.
    total = first[..., ::side, :] * second[..., ::side, :]
    for row in range(1, side):
        total.addcmul_(first[..., row::side, :], second[..., row::side, :])
    for _ in range(side // 2):
        total = total[..., ::2] + total[..., 1::2]
    return (total.div_(side**2) if side > 1 else total).flatten(1, 2)


def _asinh(values: Tensor) -> Tensor:
    """For small values. On a CPU, torch's own is ten times slower."""
    return values.square().add_(1).sqrt_().add_(values).log_()


class Agreement(NamedTuple):
    """All are R x ... x H/4 x W/4."""

    planes: Tensor
    """PLANES of them, for a network to read."""
    steps: Tensor
    """STEPS x 2: the Gauss-Newton step, in pixels, that each band of each picture asks for."""
    correlation: Tensor
    """BANDS x PICTURES, in -1..1."""
    energy: Tensor
    """BANDS x 1: the reference's."""


class ImageBands:
    """The bands of two N x 3 x H x W pictures of the image. H and W are multiples of 4."""

    def __init__(self, result: Tensor, enlarged: Tensor, references: ReferenceBatch) -> None:
        bands = _bands(torch.cat([to_grey(result.detach()), to_grey(enlarged.detach())], 1))
        squares = [
            F.avg_pool2d(band.square(), side) if side > 1 else band.square()
            for band, side in zip(bands, _PIXELS_ACROSS_A_CELL, strict=True)
        ]
        energy = blur(torch.cat(squares, 1)) + NOISE_FLOOR
        self._bands = [references.for_each(band) for band in bands]
        self._energy, self._log_energy = (
            references.for_each(planes).unflatten(1, (BANDS, PICTURES))
            for planes in (energy, log_energy(energy))
        )

    def compare(self, warped: Tensor) -> Agreement:
        """With R x 1 x H x W: the references in grey, laid over their images."""
        warped = warped.detach()
        theirs = _bands(torch.cat([warped, *gradients(warped)], 1))
        products = [
            _cell_products(torch.cat([own, other], 1), other, side)
            for own, other, side in zip(self._bands, theirs, _PIXELS_ACROSS_A_CELL, strict=True)
        ]
        # For each band: the pictures, the reference and its two gradients, times the last three.
        sums = blur(torch.cat(products, 1)).unflatten(1, (BANDS, PICTURES + 3, 3))
        mixed, own, tensor = sums[:, :, :PICTURES], sums[:, :, PICTURES, None], sums[:, :, -2:, 1:]
        xx, xy, yy = tensor[:, :, :1, 0], tensor[:, :, :1, 1], tensor[:, :, 1:, 1]
        energy, trace = own[:, :, :, 0] + NOISE_FLOOR, (xx + yy).add_(NOISE_FLOOR / 10)

        contrast = (energy / self._energy).sqrt_()
        correlation = (mixed[:, :, :, 0] * contrast).div_(energy)
        # The damped normal equations, with the picture brought to the reference's contrast.
        x, y = (mixed[:, :, :, 1:] * contrast[:, :, :, None]).sub_(own[:, :, :, 1:]).unbind(3)
        a, c = xx.add(trace, alpha=_DAMPING), yy.add(trace, alpha=_DAMPING)
        steps = torch.stack(
            [(c * x).addcmul_(xy, y, value=-1), (a * y).addcmul_(xy, x, value=-1)], 3
        )
        determinant = (a * c).addcmul_(xy, xy, value=-1)
        steps = steps.div_(determinant[:, :, :, None]).clamp_(-_LONGEST_STEP, _LONGEST_STEP)

        planes = {
            "step": _asinh(steps.flatten(2, 3)),
            "correlation": correlation,
            "log_mismatch": (1.003 - correlation).log_().div_(2).add_(1),
            "log_image_energy": self._log_energy,
            "log_reference_energy": log_energy(energy),
            "edge_direction": torch.cat([xx - yy, 2 * xy], 2).div_(trace),
        }
        joined = torch.cat([planes[name] for name in PLANES_OF_A_BAND], 2).flatten(1, 2)
        return Agreement(joined, steps.flatten(1, 2), correlation, energy)

    def contrast(self, agreement: Agreement) -> Tensor:
        """R x 1 x H/4 x W/4: the factor that gives the references the result's contrast."""
        coarsest = torch.cat([self._energy[:, -1, :1], agreement.energy[:, -1]], 1)
        ours, theirs = (blur(coarsest, WIDE) + 10 * NOISE_FLOOR).split(1, dim=1)
        return (ours / theirs).sqrt_().clamp_(1 / _MOST_CONTRAST, _MOST_CONTRAST)

    def sharpness(self, agreement: Agreement, contrast: Tensor) -> Tensor:
        """R x 1 x H/4 x W/4: the references' texture energy, as a share of the result's."""
        theirs = (agreement.energy[:, _MIDDLE_BANDS, 0] - NOISE_FLOOR) * contrast.square()
        result, enlarged = self._energy[:, _MIDDLE_BANDS].unbind(2)
        both = torch.cat([theirs + NOISE_FLOOR, result.minimum(_MOST_SHARPENING * enlarged)], 1)
        theirs, ours = blur(both, WIDE).chunk(2, 1)
        # The least of the cells around too, since a blurred edge spills into its neighbours.
        return neighbours(theirs / ours, 3).flatten(1, 2).amin(1, keepdim=True)
