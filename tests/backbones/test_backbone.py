import pytest
import torch
from torch import nn

from rebair_sdk import BackboneSpec, RebairError, psnr, wrap
from rebair_sdk.backbones import backbone
from rebair_sdk.testing import check_backbone, photo


def test_trial_runs_find_an_unknown_models_rules():
    model = nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=4),
        nn.Conv2d(8, 144, 5, padding=2, padding_mode="reflect"),
        nn.PixelShuffle(12),
    )
    spec = wrap(model).backbone.spec
    assert (spec.scale, spec.channels, spec.size_multiple, spec.min_size) == (3, 1, 4, 16)
    check_backbone(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Flatten(), r"turns \(1, .* into"),
        (nn.Conv2d(5, 5, 1), "channels"),
        (nn.AdaptiveMaxPool2d(4, return_indices=True), "returns a tuple"),
        (len, "builtin.*give an nn.Module"),
        ("tiny-edsr-x9", "neither a file nor a name"),
    ],
)
def test_what_is_not_a_restoration_model_is_refused(model, message):
    with pytest.raises(RebairError, match=message):
        wrap(model)


def test_a_large_input_is_tiled_without_seams(monkeypatch):
    restorer, image = wrap("tiny-edsr-x2", addon=None), photo(150, 171)
    whole = restorer(image)
    monkeypatch.setattr(backbone, "_UNTILED_OUTPUT_PIXELS", 0)
    monkeypatch.setattr(backbone, "_TILE_OUTPUT_SIDE", 128)
    torch.testing.assert_close(restorer(image), whole)


@pytest.mark.parametrize("split", ["auto", "image"])
def test_the_last_layer_stays_in_float32(device, split):
    exact = wrap("tiny-edsr-x4", precision="fp32", device=device)(photo(32, 32))
    reduced = wrap("tiny-edsr-x4", split=split, precision="bf16", device=device)
    output, seen = reduced(photo(32, 32)), []
    reduced.backbone.module.conv_last.register_forward_hook(
        lambda *call: seen.append(call[2].dtype)
    )
    reduced(photo(8, 8))
    assert seen == [torch.float32]
    assert 50 < psnr(output, exact) < 100


def test_a_precision_that_the_plugin_does_not_declare_is_not_used():
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 3, 1))
    restorer = wrap(BackboneSpec(model, "Plain", scale=1), precision="bf16")
    assert torch.equal(restorer(photo(8, 8)), model(photo(8, 8)))
