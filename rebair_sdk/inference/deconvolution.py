"""Undoing a blur that the references have revealed.

Where references fit, the result is sharp, so the blur that turns it into the input can be measured.
Knowing the blur brings out more of the input's own detail, also where no reference reaches.
"""

import math

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional as F

from rebair_sdk.ops import WIDE, Size, blur, resize, round_up, size_of, to_grey, upsample_to
from rebair_sdk.ops.filters import convolve_each

LARGEST_RADIUS = 7
"""Of a blur that fits in the kernel. A straight shake along 24 pixels has it."""

_REACH, _SMALLEST_SIDE = 14, 96
"""In pixels: from the kernel's centre to its edge, and the least picture to measure it on."""
_CELL, _FAST_FFT_MULTIPLE = 8, 32
_LEAST_SHARPENING = {"radius": 0.01, "kernel": 0.04}
"""The share of the result's edge energy that references must have brought, to tell each."""
_STEPS, _FAINTEST_TAP = 30, 0.04
_DAMPING, _EVEN_DAMPING = 0.03, 0.1
"""The penalty on the correction's slopes, and on its values against that."""
_RADII, _INNER_SHARES, _CORRELATIONS = (1.0, 1.4), (0.94, 0.97), (0.33, 0.55)
"""Below the first of any pair nothing is undone, and above the second everything."""


@torch.no_grad()
def blur_radius(images: Tensor, restored: Tensor, result: Tensor) -> float:
    """The blur's root mean square radius in pixels, or 0 if references do not reveal it.

    All are N x C x H x W: inputs, and what the backbone and then the add-on made of them.
    """
    soft, restored, sharp = map(to_grey, (images, restored, result))
    kernels = _measured(soft, restored, sharp, _LEAST_SHARPENING["radius"])
    return 0 if kernels is None else float(_radii(kernels).mean())


@torch.no_grad()
def deconvolution(images: Tensor, restored: Tensor, result: Tensor, size: Size) -> Tensor | None:
    """What to add to `result` so that, blurred again, it is nearer to `images`, if anything.

    It is made at `size`, where the blur's radius should be `LARGEST_RADIUS` at most.
    """
    if min(size) < _SMALLEST_SIDE:
        return None
    image, sharp = resize(images, size), resize(result, size)
    soft, grey = to_grey(image), to_grey(sharp)
    kernels = _measured(soft, resize(to_grey(restored), size), grey, _LEAST_SHARPENING["kernel"])
    if kernels is None or not (trust := _ramp(_radii(kernels), _RADII)).any():
        return None
    # A kernel that reaches its own edge is only a part of the blur.
    trust = trust * _ramp(_total(kernels[..., 2:-2, 2:-2]), _INNER_SHARES)
    # A blur that varies over the picture has no one kernel. Undoing it on the input alone then
    # disagrees with what the references say, and leaves what the kernel cannot explain.
    alone, theirs = _undone(_missed(soft, soft, kernels), kernels), grey - soft
    spread = (_total(alone.square()) * _total(theirs.square())).sqrt() + 1e-9
    trust = trust * _ramp(_total(alone * theirs) / spread, _CORRELATIONS)
    missed = _missed(sharp, image, kernels)
    correction, missed = _undone(missed, kernels), to_grey(missed)
    left = missed - convolve_each(to_grey(correction), kernels)
    explained = (1 - _energy(left) / (_energy(missed) + 1e-7)).clamp(min=0)
    return resize(correction.mul_(upsample_to(trust * explained, _CELL, size)), size_of(result))


def _measured(soft: Tensor, restored: Tensor, sharp: Tensor, least: float) -> Tensor | None:
    """From the parts that references sharpened. An image without them gets a kernel of zeros."""
    slopes = _slopes(sharp)
    edges, borrowed = _energy(slopes), _energy(_slopes(sharp - restored))
    sharpened = _total(borrowed) > least * _total(edges)
    if not sharpened.any():
        return None
    weights = upsample_to((borrowed / (edges + 1e-5)).clamp(max=1), _CELL, size_of(soft))
    return sharpened * _kernels(weights * slopes, weights * _slopes(soft))


def _kernels(sharp: Tensor, soft: Tensor) -> Tensor:
    """N x 1 x K x K, of no negative taps: least squares by accelerated projected descent."""
    padded = _padded(sharp)
    ours = rfft2(sharp, padded)

    def correlation(theirs: Tensor, reach: int) -> Tensor:
        whole = irfft2((theirs * ours.conj()).sum(1, True), padded).roll((reach, reach), (2, 3))
        return whole[..., : 2 * reach + 1, : 2 * reach + 1]

    small, middle = round_up((4 * _REACH + 1,) * 2, _FAST_FFT_MULTIPLE), 2 * _REACH
    own, shared = rfft2(correlation(ours, middle), small), correlation(rfft2(soft, padded), _REACH)
    rate = 1 / (own.abs().amax((2, 3), True) + 1e-12)
    kernels = ahead = torch.zeros_like(shared)
    for step in range(_STEPS):
        found = irfft2(own * rfft2(ahead, small), small)[..., middle:, middle:]
        gradient = found[..., : middle + 1, : middle + 1] - shared
        last, kernels = kernels, ahead.addcmul(gradient, rate, value=-1).relu_()
        ahead = kernels.lerp(last, -step / (step + 3))
    kernels = kernels * (kernels > _FAINTEST_TAP * kernels.amax((2, 3), True))
    return kernels / (_total(kernels) + 1e-12)


def _radii(kernels: Tensor) -> Tensor:
    squares = torch.arange(-_REACH, _REACH + 1, device=kernels.device).square()
    return _total(kernels * (squares + squares[:, None])).sqrt()


def _missed(sharp: Tensor, soft: Tensor, kernels: Tensor) -> Tensor:
    """Zero along the border, which holds light from beyond the picture."""
    border = _REACH // 2
    inside = F.pad(torch.ones_like(soft[:1, :1]), (-border,) * 4)
    return (soft - convolve_each(sharp, kernels)).mul_(blur(F.pad(inside, (border,) * 4), WIDE))


def _undone(planes: Tensor, kernels: Tensor) -> Tensor:
    """By Wiener's filter."""
    (height, width), padded = size_of(planes), _padded(planes)
    down = torch.fft.fftfreq(padded[0], device=planes.device)[:, None]
    across = torch.fft.rfftfreq(padded[1], device=planes.device)
    slopes = 4 - 2 * (2 * math.pi * down).cos() - 2 * (2 * math.pi * across).cos()
    response = rfft2(kernels, padded)
    inverse = response.conj() / (response.abs().square() + _DAMPING * (slopes + _EVEN_DAMPING))
    undone = irfft2(rfft2(planes, padded).mul_(inverse), padded).roll((_REACH, _REACH), (2, 3))
    return undone[..., :height, :width]


def _padded(planes: Tensor) -> Size:
    """With room for the transform to wrap around."""
    height, width = size_of(planes)
    return round_up((height + 4 * _REACH, width + 4 * _REACH), _FAST_FFT_MULTIPLE)


def _slopes(grey: Tensor) -> Tensor:
    """N x 2 x H x W. Central differences would be blind to the finest detail."""
    across, down = grey.diff(dim=3, prepend=grey[..., :1]), grey.diff(dim=2, prepend=grey[:, :, :1])
    return torch.cat([across, down], 1)


def _energy(planes: Tensor) -> Tensor:
    return blur(F.avg_pool2d(planes.square().sum(1, True), _CELL, ceil_mode=True), WIDE)


def _total(planes: Tensor) -> Tensor:
    return planes.sum((2, 3), True)


def _ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)
