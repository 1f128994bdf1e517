import pytest
import torch
from torch import nn

from rebair_sdk import BackboneSpec, RebairError, psnr, wrap
from rebair_sdk.backbones import mixed_precision, tiled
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
        (nn.AdaptiveMaxPool2d(4, return_indices=True), r"into \(1, ., 4, 4\).*BackboneSpec"),
        (len, "builtin.*give an nn.Module"),
        ("tiny-edsr-x9", "neither a file nor a name"),
    ],
)
def test_what_is_not_a_restoration_model_is_refused(model, message):
    with pytest.raises(RebairError, match=message):
        wrap(model)


def test_a_large_input_is_tiled_without_seams():
    whole, in_tiles = (
        wrap("tiny-edsr-x2", addon=None, precision="fp32", tile=tile)(photo(150, 171))
        for tile in (None, 64)
    )
    torch.testing.assert_close(in_tiles, whole)


class Hungry(nn.Module):
    """Makes a tensor of `width` channels, runs out of memory above `most` pixels, and looks far."""

    def __init__(self, width=3, most=10**9, shift=0.0):
        super().__init__()
        self.width, self.most, self.shift, self.largest = width, most, shift, 0

    def forward(self, image):
        if image[0, 0].numel() > self.most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.largest = max(self.largest, image[:, :1].expand(-1, self.width, -1, -1).numel())
        return image + self.shift * image.mean()


@pytest.mark.parametrize("width", [3, 3000])
def test_tiles_follow_what_an_unknown_model_needs(width):
    restorer, image = wrap(Hungry(width), addon=None), torch.rand(1, 3, 900, 1100)
    torch.testing.assert_close(restorer(image), image)
    largest = restorer.backbone.module.largest
    assert largest == 3 * 900 * 1100 if width == 3 else 4 * largest < 2 * tiled.TILE_BYTES


def test_tiles_shrink_when_memory_runs_out(device):
    image = torch.rand(1, 3, 300, 500, device=device)
    torch.testing.assert_close(wrap(Hungry(most=200**2), device=device)(image), image)
    with pytest.raises(RebairError, match="out of memory"):
        wrap(BackboneSpec(Hungry(most=9), "Hungry", scale=1), device=device)(image)


def test_a_model_that_sees_its_whole_tile_leaves_no_step_on_a_gradient():
    gradient = torch.linspace(0, 1, 600).expand(1, 3, 40, 600)
    added = wrap(Hungry(shift=0.05), tile=150)(gradient) - gradient
    assert added.diff().abs().max() < 0.25 / 255 < 3 / 255 < added.max() - added.min()


class Fragile(nn.Module):
    """Its first layer is off by `error` in bf16, wherever the input exceeds `limit`."""

    def __init__(self, error, limit=-1):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        self.error, self.limit = error, limit

    def forward(self, image):
        features = self.first(image)
        is_off = features.dtype != torch.float32 and image.max() > self.limit
        return image + 0.01 * self.last(features + (self.error if is_off else 0))


def fragile(*arguments, **options):
    spec = BackboneSpec(Fragile(*arguments), "Fragile", scale=1, precisions=("fp32", "bf16"))
    return wrap(spec, device="cpu", **options)


@pytest.mark.parametrize(("error", "chosen"), [(0, "bf16"), (9, "fp32"), (torch.nan, "fp32")])
def test_auto_takes_bf16_only_where_it_changes_next_to_nothing(monkeypatch, error, chosen):
    monkeypatch.setattr(mixed_precision, "fast_precisions", lambda device: ["bf16"])
    assert fragile(error).backbone.precision == chosen


def test_what_overflows_is_computed_again_in_float32():
    restorer, image = fragile(torch.inf, 1.5, precision="bf16"), photo(9, 9) + 1
    assert restorer.backbone.precision == "bf16"
    assert torch.equal(restorer(image), restorer.backbone.module(image))


@pytest.mark.parametrize("references", [[], [photo(30, 30)]])
def test_a_result_that_is_not_a_number_is_refused(references):
    with pytest.raises(RebairError, match="not finite"):
        wrap(Hungry(shift=torch.nan)).restore(photo(9, 9), references)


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
