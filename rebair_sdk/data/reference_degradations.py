"""The faults that real references have, on N x 3 x H x W in 0..1."""

from torch import Tensor

from rebair_sdk.data.degradations import Degradation
from rebair_sdk.data.lettering import with_watermark
from rebair_sdk.ops import BatchRandom, size_of, to_grey

_FAULTS = Degradation(
    "blur:0.4-4@0.12,sharpen:0.2-1.2@0.08,noise:0-4@0.15,noise:4-50@0.06,"
    "jpeg:75-97@0.2,jpeg:20-75@0.04"
)


def degrade_references(references: Tensor, others: Tensor, random: BatchRandom) -> Tensor:
    """At times: `others` in front, a watermark, other light, no colour, blur, noise and JPEG."""
    references = random.sometimes(0.25, _occluded, references, others)
    references = random.sometimes(0.05, with_watermark, references)
    references = random.sometimes(0.45, _relit, references)
    references = random.sometimes(0.02, lambda x, _: to_grey(x).expand_as(x), references)
    return _FAULTS(references, 1, random, exact=False)


def _occluded(images: Tensor, others: Tensor, random: BatchRandom) -> Tensor:
    coarse, fine = (random.smooth(size_of(images), spacing) for spacing in (40, 14))
    patches = 8 * (coarse.where(random.uniform() < 0.5, fine) - random.uniform(0.8, 1.8))
    moved = images.roll((7, 11), (2, 3))
    return images.lerp(others.where(random.uniform() < 0.5, moved), patches.sigmoid())


def _relit(images: Tensor, random: BatchRandom) -> Tensor:
    shading, shadows = random.smooth(size_of(images), 56, 2).split(1, 1)
    light = shading * random.uniform(-0.3, 0.3).clamp(min=0)
    light = light - 0.4 * (6 * shadows).sigmoid() * (random.uniform() < 0.15)
    gains = light.exp() * random.uniform(0.55, 1.25) * random.uniform(0.88, 1.12, 3)
    return images.clamp(1e-3, 1) ** random.uniform(-0.45, 0.45).exp() * gains
