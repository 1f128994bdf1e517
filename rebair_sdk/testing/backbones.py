"""The contract of backbone plugins."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.calling import picture_in, preprocess
from rebair_sdk.backbones.confirmation import better_range
from rebair_sdk.backbones.frozen import FrozenModel
from rebair_sdk.backbones.isolation import private_copy
from rebair_sdk.backbones.mixed_precision import in_precision
from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.backbones.tiled import run_tiled
from rebair_sdk.backbones.trial import TRIAL_SIDE, trial_image, trial_photo
from rebair_sdk.errors import RebairWarning
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.inference.wrapping import wrap
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import round_up, scaled, size_of
from rebair_sdk.refiner.config import AddonConfig
from rebair_sdk.testing.common import AWKWARD_SIZES, photo, same_weights, weights_of

_SAME, _CLOSE = 1e-3, 0.02
"""RMS errors: what two devices differ by at most, and what begins to show in a picture."""
_CPU = torch.device("cpu")


def check_backbone(
    model: Any, *, expected: Callable[[Tensor], Tensor] | None = None, **options: Any
) -> None:
    """`model` and `options` are as for `wrap`.

    `expected` gives the right output for N x C x H x W, both in 0..1 and on the CPU. Pass the
    network that a checkpoint was saved from. A live module is compared with itself.
    """
    before = weights_of(model) if isinstance(model, nn.Module) else None
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        torch.manual_seed(0)
        warnings.filterwarnings("ignore", "The output of .* does not resemble", RebairWarning)
        warnings.filterwarnings("error", "The encoder and decoder", RebairWarning)
        try:
            restorer = wrap(model, addon=AddonConfig(), precision="fp32", **options)
        except RebairWarning as error:
            raise AssertionError("decoding the features is not the model's output") from error
    backbone = restorer.backbone
    _check_sizes(restorer)
    _check_own_output(backbone, expected or _own_forward(model, backbone.spec))
    _check_split(backbone)
    for check in (_check_range, _check_feature_unit, _check_precisions, _check_tiles):
        check(backbone)
    names = [name for name, _ in backbone.module.named_parameters()]
    for start in backbone.spec.adaptable:
        assert any(n.startswith(start) for n in names), f"adaptable: no name begins with '{start}'"
    _check_learning(restorer)
    assert before is None or same_weights(before, weights_of(model)), (
        "the user's module was changed"
    )


def _check_sizes(restorer: Restorer) -> None:
    channels, scale = restorer.backbone.spec.channels, restorer.backbone.scale
    for size in AWKWARD_SIZES:
        image, due = photo(*size, channels), (1, channels, *scaled(size, scale))
        try:
            bare, refined = restorer(image), restorer(image, [photo(40, 30)])
        except Exception as error:
            raise AssertionError(
                f"{size} pixels fail, so the scale, the channels or a size rule is wrong: {error}"
            ) from error
        assert bare.shape == due, f"{size} pixels gave {tuple(bare.shape)}, not {due}"
        assert bare.isfinite().all(), f"{size} pixels gave values that are not finite"
        torch.testing.assert_close(refined, bare, msg="a new add-on changed the output")
    pair = torch.cat([image, 1 - image])
    torch.testing.assert_close(restorer(pair)[:1], bare, atol=1e-4, rtol=1e-4)


def _own_forward(model: Any, spec: BackboneSpec) -> Callable[[Tensor], Tensor]:
    """With nothing of ours in between but the stated range: no padding, crop or split."""
    is_own = isinstance(model, nn.Module) and type(model) is type(spec.module)
    module = private_copy(model if is_own else spec.module).to("cpu", torch.float32)
    low, high = spec.pixel_range or (0, 1)
    black, white = spec.output_range or (low, high)

    def forward(image: Tensor) -> Tensor:
        size = scaled(size_of(image), spec.scale or 1)
        output = picture_in(spec.call(module, image * (high - low) + low, size))
        return (output - black) / (white - black)

    return forward


@torch.no_grad()
def _check_own_output(backbone: Backbone, expected: Callable[[Tensor], Tensor]) -> None:
    spec = backbone.spec
    side = max(spec.min_size, TRIAL_SIDE)
    image = trial_photo(spec.channels, round_up((side, side), spec.size_multiple), _CPU)
    unpadded = FrozenModel(replace(spec, padding="reflect"), backbone.device)
    output = unpadded(image.to(backbone.device), unpadded.output_size(image)).cpu()
    due = expected(image.clone())
    assert due.shape == output.shape, (
        f"scale: the model gives {tuple(due.shape)}, not {output.shape}"
    )
    assert _error(output, due) < _SAME, "the output is not the model's own"
    if spec.any_scale:
        size = scaled(size_of(image), 1.5)
        made = picture_in(
            spec.call(spec.module, *preprocess(spec, image.to(backbone.device), size))
        )
        due_size = preprocess(spec, image, size)[1]
        assert size_of(made) == due_size, (
            f"any_scale: asked for {due_size}, it made {size_of(made)}"
        )


def _check_range(backbone: Backbone) -> None:
    better = better_range(FrozenModel(backbone.spec, backbone.device))
    assert not better, f"pixel_range: the model restores a photo only with {better}"


@torch.no_grad()
def _check_feature_unit(backbone: Backbone) -> None:
    """In the right unit, neither the features nor the decoder's response to them is far from 1."""
    unit = backbone.spec.feature_unit
    if not backbone.spec.split:
        return
    features, context = backbone.encode(_photo_for(backbone, 24, 24))
    step = trial_image(features.shape[1], size_of(features), backbone.device) * 2 - 1
    change = backbone.decode(features + 0.01 * unit * step, context) - backbone.decode(
        features, context
    )
    size, response = float(features.std()) / unit, float(change.std()) / 0.01
    assert size < 3 or response > 0.01, f"feature_unit: {unit} is too small for {size:.0f} units"
    assert size > 0.01 or response < 1, f"feature_unit: {unit} is too large for {size:.1g} units"


@torch.no_grad()
def _check_precisions(backbone: Backbone) -> None:
    image = _photo_for(backbone, 24, 24)
    exact = backbone(image)
    for precision in backbone.spec.precisions:
        reduced = in_precision(FrozenModel(backbone.spec, backbone.device), precision)
        try:
            error = _error(reduced(image, size_of(exact)), exact)
        except RuntimeError as failure:
            raise AssertionError(f"precisions: {precision} fails: {failure}") from failure
        assert error < _CLOSE, f"precisions: {precision} is off by {error:.3f}"


@torch.no_grad()
def _check_tiles(backbone: Backbone) -> None:
    spec = backbone.spec
    if not spec.tileable or spec.max_size:
        return
    # A dark half and a bright one, so that whole-image statistics differ from a tile's.
    image = _photo_for(backbone, 16, 192) * 0.5
    image[..., 96:] += 0.5
    model = FrozenModel(spec, backbone.device)
    size = model.output_size(image)
    error = _error(run_tiled(model, image, size, 96), model(image, size))
    assert error < _CLOSE, f"tileable: tiles change the output by {error:.3f}"


def _photo_for(backbone: Backbone, height: int, width: int) -> Tensor:
    return photo(height, width, backbone.spec.channels).to(backbone.device)


def _error(output: Tensor, due: Tensor) -> float:
    """The RMS difference, relative to the output where untrained weights make that large."""
    return float((output - due).square().mean().sqrt() / due.square().mean().sqrt().clamp(min=1))


def _check_split(backbone: Backbone) -> None:
    image = _photo_for(backbone, 13, 18)
    output, (features, context) = backbone(image), backbone.encode(image)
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
    references, weights = restorer.prepare([photo(64, 64)]), weights_of(backbone.module)
    optimizer, losses = torch.optim.Adam(restorer.train().parameters(), 2e-4), []
    for _ in range(5):
        optimizer.zero_grad()
        loss = F.l1_loss(restorer(image, references), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0], f"the add-on's loss did not fall: {losses}"
    assert all(w.grad is None for w in backbone.module.parameters()), "the backbone got a gradient"
    assert same_weights(weights, weights_of(backbone.module)), "training changed the backbone"
