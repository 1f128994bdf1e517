"""The contract of adaptations."""

from typing import Any

import torch

from rebair_sdk.backbones.adaptation import Adaptation
from rebair_sdk.inference.wrapping import wrap
from rebair_sdk.ops.sizes import scaled, size_of
from rebair_sdk.testing.common import photo, same_weights, weights_of


def check_adaptation(adaptation: str | Adaptation, model: Any = "tiny-edsr-x2") -> None:
    """A name from the registry, or an object."""
    restorer = wrap(model, adapt=adaptation, precision="fp32")
    backbone, generator = restorer.backbone, torch.Generator().manual_seed(0)
    weights = weights_of(backbone.module)
    for size, mode in (((48, 64), torch.no_grad), ((7, 9), torch.inference_mode)):
        clean = photo(*size, backbone.spec.channels)
        with mode():
            noisy = (clean + 0.08 * torch.randn(clean.shape, generator=generator)).clamp(0, 1)
            outputs = restorer(noisy), restorer(noisy, [photo(80, 80)])
        for output in outputs:
            assert size_of(output) == scaled(size, backbone.scale), "the output has the wrong size"
            assert output.isfinite().all(), "the output has values that are not finite"
    is_frozen = all(not w.requires_grad and w.grad is None for w in backbone.module.parameters())
    assert is_frozen, "the adaptation left the original backbone trainable"
    assert same_weights(weights, weights_of(backbone.module)), "the original backbone was changed"
