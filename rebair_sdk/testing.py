"""Contract tests for plugins. Call them from your own tests: each raises `AssertionError`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.adaptation import Adaptation
from rebair_sdk.config import AddonConfig
from rebair_sdk.images import read_photo
from rebair_sdk.matching.matcher import Matcher, load_matcher
from rebair_sdk.ops import inside
from rebair_sdk.pixels import resize, scaled, size_of, with_channels
from rebair_sdk.restorer import Restorer
from rebair_sdk.samples import LEFT
from rebair_sdk.tiling import Region
from rebair_sdk.wrapping import wrap

_AWKWARD_SIZES = ((1, 1), (7, 9), (17, 31))
_PIXELS_OFF = {"precise": 0.1, "robust": 2.0}


def photo(height: int, width: int, channels: int = 3) -> Tensor:
    """1 x C x H x W in 0..1: a detailed part of a real photo, at most 380 x 500."""
    crop = Region(120, 240, 120 + height, 240 + width).of(read_photo(LEFT))
    return with_channels(crop, channels).contiguous()


def check_backbone(model: Any, **options: Any) -> None:
    """`model` and `options` are as for `wrap`."""
    before = _state(model) if isinstance(model, nn.Module) else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        restorer = wrap(model, addon=AddonConfig(), precision="fp32", **options)
    _check_sizes(restorer)
    _check_split(restorer)
    _check_learning(restorer)
    assert before is None or _same(before, _state(model)), "the user's module was changed"


def _check_sizes(restorer: Restorer) -> None:
    channels, scale = restorer.backbone.spec.channels, restorer.backbone.scale
    for size in _AWKWARD_SIZES:
        image, due = photo(*size, channels), (1, channels, *scaled(size, scale))
        bare, refined = restorer(image), restorer(image, [photo(40, 30)])
        assert bare.shape == due, f"{size} pixels gave {tuple(bare.shape)}, not {due}"
        assert bare.isfinite().all(), f"{size} pixels gave values that are not finite"
        torch.testing.assert_close(refined, bare, msg="a new add-on changed the output")
    pair = torch.cat([image, 1 - image])
    torch.testing.assert_close(restorer(pair)[:1], bare, atol=1e-4, rtol=1e-4)


def _check_split(restorer: Restorer) -> None:
    backbone = restorer.backbone
    image = photo(13, 18, backbone.spec.channels).to(backbone.device)
    output, (features, context) = backbone(image), backbone.encode(image)
    assert size_of(features) == size_of(output), "the features are not at the output's size"
    decoded = backbone.decode(features, context)
    torch.testing.assert_close(
        decoded, output, msg="decoding the features is not the model's output"
    )

    backbone.encode(1 - image)
    change = torch.full_like(features, 0.1, requires_grad=True)
    backbone.decode(features + change, context).square().sum().backward()
    assert change.grad is not None, "the decoder is not differentiable"
    assert change.grad.any(), "the decoder ignores the features"
    assert torch.equal(backbone.decode(features, context), decoded), "the decoder keeps state"


def _check_learning(restorer: Restorer) -> None:
    backbone = restorer.backbone
    side = 48 // backbone.scale or 1
    target = photo(side * backbone.scale, side * backbone.scale, backbone.spec.channels)
    image = resize(resize(target, (12, 12)), (side, side))
    references, weights = restorer.prepare([photo(64, 64)]), _state(backbone.module)
    optimizer, losses = torch.optim.Adam(restorer.train().parameters(), 2e-4), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = F.l1_loss(restorer(image, references), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0], f"the add-on's loss did not fall: {losses}"
    assert all(w.grad is None for w in backbone.module.parameters()), "the backbone got a gradient"
    assert _same(weights, _state(backbone.module)), "training changed the backbone"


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
    assert not match.confidence[~inside(match.points(), size_of(reference))].any()
    assert torch.equal(matcher(image, reference).flow, match.flow), "two calls gave two results"
    middle = Region(24, 32, 96, 128)
    assert middle.of(match.confidence).mean() > 0.2, "a good match has almost no confidence"
    for flow in (middle.of(match.flow), matcher(image, reference, region=middle).flow):
        error = float((flow - shift).abs().amax(1).median())
        assert error <= _PIXELS_OFF[matcher.role], f"a shift came back {error:.2f} pixels off"

    for size in _AWKWARD_SIZES:
        small = photo(*size).to(device)
        for pair in ((small, reference), (image, small), (small, torch.zeros_like(small))):
            assert size_of(matcher(*pair).flow) == size_of(pair[0]), f"wrong size for {size}"
    restorer = wrap("tiny-edsr-x4", matchers=[matcher], device=device)
    assert restorer(resize(image, (30, 40)), [reference]).isfinite().all()


def check_adaptation(adaptation: str | Adaptation, model: Any = "tiny-edsr-x2") -> None:
    """A name from the registry, or an object."""
    restorer = wrap(model, adapt=adaptation, precision="fp32")
    backbone, generator = restorer.backbone, torch.Generator().manual_seed(0)
    weights = _state(backbone.module)
    for size, mode in (((48, 64), torch.no_grad), ((7, 9), torch.inference_mode)):
        clean = photo(*size, backbone.spec.channels)
        with mode():
            noisy = (clean + 0.08 * torch.randn(clean.shape, generator=generator)).clamp(0, 1)
            outputs = restorer(noisy), restorer(noisy, [photo(80, 80)])
        for output in outputs:
            assert size_of(output) == scaled(size, backbone.scale), "the output has the wrong size"
            assert output.isfinite().all(), "the output has values that are not finite"
            assert not output.requires_grad, "the output carries a graph"
    assert _same(weights, _state(backbone.module)), "the adaptation changed the original backbone"


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def _same(a: dict[str, Tensor], b: dict[str, Tensor]) -> bool:
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
