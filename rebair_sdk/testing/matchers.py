"""The contract of matchers."""

import numpy as np
import torch
from torch import Tensor

from rebair_sdk.inference.wrapping import wrap
from rebair_sdk.matching.matcher import Matcher, PairBatch, load_matcher
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.testing.common import AWKWARD_SIZES, photo

_PIXELS_OFF = {"precise": 0.1, "robust": 2.0}


def check_matcher(matcher: str | Matcher, device: str = "cpu") -> None:
    """A name from the registry, or an object."""
    matcher = (load_matcher(matcher) if isinstance(matcher, str) else matcher).to(device)
    # Halving two crops that start an odd number of pixels apart gives a true half-pixel shift.
    source = photo(300, 400).to(device)
    image = resize(source[..., 20:260, 31:351], (120, 160))
    reference = resize(source[..., 15:295, 38:338], (140, 150))
    shift = torch.tensor([-3.5, 2.5], device=device).view(1, 2, 1, 1)

    match = matcher(image, reference)
    assert match.flow.shape == (1, 2, 120, 160), f"the flow has the shape {match.flow.shape}"
    assert match.confidence.shape == (1, 1, 120, 160), "the confidence has the wrong shape"
    _check_own_confidence(matcher, image, reference)
    assert torch.equal(matcher(image, reference).flow, match.flow), "two calls gave two results"
    middle = Region(24, 32, 96, 128)
    assert middle.of(match.confidence).mean() > 0.2, "a good match has almost no confidence"
    for flow in (middle.of(match.flow), matcher(image, reference, region=middle).flow):
        error = float((flow - shift).abs().amax(1).median())
        assert error <= _PIXELS_OFF[matcher.role], f"a shift came back {error:.2f} pixels off"

    for size in AWKWARD_SIZES:
        small = photo(*size).to(device)
        for pair in ((small, reference), (image, small), (small, torch.zeros_like(small))):
            assert size_of(matcher(*pair).flow) == size_of(pair[0]), f"wrong size for {size}"
    restorer = wrap("tiny-edsr-x4", matchers=[matcher], device=device)
    assert restorer(resize(image, (30, 40)), [reference]).isfinite().all()


@torch.no_grad()
def _check_own_confidence(matcher: Matcher, image: Tensor, reference: Tensor) -> None:
    """As the matcher returns it, before the core clamps it."""
    references = ReferenceBatch.stack([reference], [np.eye(3)], [0])
    pairs = PairBatch(image, references, image, image, image.new_ones(1), None, False, [True])
    confidence = matcher.match_batch(pairs).confidence
    assert ((confidence >= 0) & (confidence <= 1)).all(), "the confidence is not within 0..1"
