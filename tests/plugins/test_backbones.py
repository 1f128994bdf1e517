"""Every built-in backbone plugin, on small models with random weights."""

import importlib
import pickle
import sys
import types
from importlib.metadata import distribution

import pytest
import spandrel
import torch
from spandrel.architectures.HAT import HAT
from spandrel.architectures.Swin2SR import Swin2SR
from spandrel.architectures.SwinIR import SwinIR
from spandrel_extra_arches import EXTRA_REGISTRY
from torch import nn

from device_work import DeviceWork
from look_alikes import OriginalEdsr, SrttaEdsr, SuperImageEdsr, trained
from rebair_edsr.network import EDSR
from rebair_liif import network as liif
from rebair_sdk import RebairError, RebairWarning, psnr, registry, wrap
from rebair_sdk.io import read_picture
from rebair_sdk.testing import check_backbone, photo
from small_backbones import MODELS, SWIN


def saved(model, folder):
    torch.save({"params": model.state_dict()}, folder / "model.pth")
    return folder / "model.pth"


def test_every_built_in_backbone_plugin_is_covered():
    ours = distribution("rebair-sdk").entry_points.names
    claimants = registry.manager().hook.rebair_claim_weights.get_hookimpls()
    assert {c.plugin_name for c in claimants} & ours == {name.split("/")[0] for name in MODELS} | {
        "spandrel",
        "unet",
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_file_meets_the_contract_and_equals_the_live_module(name, tmp_path, device):
    model = MODELS[name]().eval()
    check_backbone(saved(model, tmp_path), plugin=name.split("/")[0], device=device)
    from_file, live = (
        wrap(one, device=device, precision="fp32") for one in (tmp_path / "model.pth", model)
    )
    assert from_file.backbone.feature_channels == live.backbone.feature_channels > 3
    assert from_file.backbone.fingerprint().weights == live.backbone.fingerprint().weights
    image = photo(16, 32, live.backbone.spec.channels)
    torch.testing.assert_close(from_file(image), live(image))
    if not name.startswith("liif"):
        torch.testing.assert_close(live(image), model(image))


@pytest.mark.parametrize("name", ["swinir/classical", "drct/x4", "restormer/colour"])
def test_a_spandrel_descriptor_gets_the_feature_split(name):
    weights = MODELS[name]().state_dict()
    descriptor = (EXTRA_REGISTRY if "restormer" in name else spandrel.MAIN_REGISTRY).load(weights)
    restorer = wrap(descriptor, precision="fp32")
    assert restorer.backbone.feature_channels > 3
    assert torch.equal(restorer(photo(19, 21)).clamp(0, 1), descriptor(photo(19, 21)))


@pytest.mark.parametrize(
    ("make", "architecture"),
    [
        (lambda: SwinIR(upscale=2, upsampler="pixelshuffledirect", **SWIN), "SwinIR"),
        (lambda: HAT(upscale=2, upsampler="pixelshuffle", squeeze_factor=3, **SWIN), "HAT"),
        (lambda: Swin2SR(upscale=2, upsampler="pixelshuffle", **SWIN), "Swin2SR"),
    ],
)
def test_lightweight_swinir_and_its_relatives_take_the_image_split(make, architecture, tmp_path):
    spec = wrap(saved(make(), tmp_path)).backbone.spec
    assert (spec.architecture, spec.split) == (architecture, None)


@pytest.mark.parametrize("name", [name for name in MODELS if "liif" not in name])
def test_a_declared_bf16_stays_close_to_fp32(name):
    exact, reduced = (
        wrap(MODELS[name]() if torch.manual_seed(0) else None, precision=p)
        for p in ("fp32", "bf16")
    )
    image = photo(16, 16, exact.backbone.spec.channels)
    assert psnr(reduced(image), exact(image)) > 40
    assert not torch.equal(reduced(image), exact(image))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: EDSR(2, 8, 2, res_scale=0.3), {"res_scale": 0.3}),
        (lambda: EDSR(2, 8, 2, img_range=1, mean=(0.5,)), {"img_range": 1, "mean": [0.5]}),
        (lambda: SwinIR(upscale=1, img_range=255.0, **SWIN), {"img_range": 255}),
    ],
)
def test_settings_supply_what_a_file_lacks(make, settings, tmp_path):
    model = make().eval()
    restorer = wrap(saved(model, tmp_path), precision="fp32", settings=settings)
    image = photo(16, 16, restorer.backbone.spec.channels)
    torch.testing.assert_close(restorer(image), model(image))


def test_the_command_line_passes_settings(rebair, scenes, tmp_path):
    model, source = EDSR(2, 8, 2, res_scale=0.3), scenes / "scene0/target.png"
    rebair(
        "restore",
        source,
        "--backbone",
        saved(model, tmp_path),
        "--set",
        "res_scale=0.3",
        "--precision=fp32",
        "-o",
        tmp_path / "a.png",
    )
    assert (
        psnr(read_picture(tmp_path / "a.png").colour, model(read_picture(source).colour).detach())
        > 70
    )


@pytest.mark.parametrize("settings", [{"padding": "zeros"}, {"window": 3}])
def test_a_wrong_setting_is_named(settings, tmp_path):
    with pytest.raises(RebairError, match=f"model.pth.*{next(iter(settings))}"):
        wrap(saved(MODELS["swinir/classical"](), tmp_path), settings=settings)


@pytest.mark.parametrize("scale", [1, 1.3, 3, 30])
def test_liif_paints_any_scale_a_strip_at_a_time(scale, monkeypatch):
    model, rows = MODELS["liif/edsr"](), []
    restorer = wrap(model)
    whole = restorer(photo(10, 10), scale=scale)
    monkeypatch.setattr(liif, "_PIXELS_AT_ONCE", 300)
    restorer.backbone.module.imnet.layers[2].register_forward_hook(
        lambda *call: rows.append(call[2][..., 0].numel())
    )
    torch.testing.assert_close(restorer(photo(10, 10), scale=scale), whole)
    assert whole.shape[2:] == (round(10 * scale),) * 2
    assert max(rows) <= 300


def test_a_missing_extra_is_explained(tmp_path, monkeypatch):
    path = saved(MODELS["restormer/colour"](), tmp_path)
    monkeypatch.setitem(sys.modules, "spandrel_extra_arches", None)
    with pytest.raises(RebairError, match=r"model\.pth.*extra `restormer`.*pip install"):
        wrap(path)


@pytest.mark.parametrize(
    "wrapper", [nn.DataParallel, torch.compile, lambda m: torch.compile(nn.DataParallel(m))]
)
def test_wrappers_are_seen_through(wrapper):
    model = EDSR(2, 8, 1)
    restorer = wrap(wrapper(model), precision="fp32")
    assert restorer.backbone.feature_channels == 8
    torch.testing.assert_close(restorer(photo(9, 9)), model.cpu()(photo(9, 9)))


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize(
    ("kind", "white"), [(OriginalEdsr, 255), (SrttaEdsr, 255), (SuperImageEdsr, 1)]
)
def test_an_edsr_with_the_original_names_is_fed_in_its_own_range(kind, white, is_trained, tmp_path):
    model = kind(trained() if is_trained else EDSR(2, 8, 1))
    check_backbone(model, expected=lambda image: model(image * white) / white)
    # A file does not say whether the mean shifts run, and only trained weights show it.
    for one in (model, saved(model, tmp_path)) if is_trained or white == 255 else [model]:
        restorer = wrap(one, precision="fp32")
        assert restorer.backbone.spec.feature_unit == white
        assert restorer.backbone.feature_channels > 3
        torch.testing.assert_close(restorer(photo(9, 9)), model(photo(9, 9) * white) / white)


class ClampedEdsr(EDSR):
    def forward(self, image):
        return super().forward(image).clamp(0.3, 0.6)


def test_a_module_with_a_forward_pass_of_its_own_keeps_its_output():
    model, image = ClampedEdsr(2, 8, 1), photo(9, 9)
    with pytest.warns(RebairWarning, match="encoder and decoder for EDSR.*last layer"):
        restorer = wrap(model, precision="bf16")
    assert restorer.backbone.spec.split is None
    assert 0.3 <= restorer(image).min() <= restorer(image).max() <= 0.6001
    backbone = wrap(model, split="conv_last", precision="fp32").backbone
    assert torch.equal(backbone.decode(*backbone.encode(image)), model(image))


@pytest.mark.parametrize("name", MODELS)
def test_each_architecture_has_a_written_encoder_and_decoder(name):
    backbone = wrap(MODELS[name](), addon=None, precision="fp32").backbone
    package, image = f"rebair_{name.split('/')[0]}.split.", photo(9, 13, backbone.spec.channels)
    assert package in repr(backbone.encoder)
    assert package in repr(backbone.decoder)
    assert torch.equal(backbone.decoder(*backbone.encoder(image)), backbone(image))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("split", ["auto", "image"])
@pytest.mark.parametrize("name", MODELS)
def test_encoding_and_decoding_never_wait_for_the_device(name, split, precision):
    backbone = wrap(MODELS[name](), addon=None, split=split, precision=precision).backbone
    images = photo(9, 13, backbone.spec.channels).repeat(2, 1, 1, 1)
    with DeviceWork() as work:
        backbone.decode(*backbone.encode(images))
    assert work.calls
    assert not work.waits


@pytest.mark.parametrize("name", MODELS)
def test_a_backbone_pickles(name, tmp_path):
    model = MODELS[name]()
    for one in (model, saved(model, tmp_path)):
        backbone = wrap(one, addon=None, precision="fp32").backbone
        twin, image = pickle.loads(pickle.dumps(backbone)), photo(9, 13, backbone.spec.channels)
        assert torch.equal(twin.decode(*twin.encode(image)), backbone(image))


@pytest.mark.parametrize(
    "options",
    [
        {"upscale": 2, "upsampler": "nearest+conv"},
        {"upscale": 8, "upsampler": "nearest+conv"},
        {"upscale": 4, "upsampler": "pixelshuffle", "start_unshuffle": 2},
    ],
)
def test_swinirs_rarer_forms_are_split_too(options):
    check_backbone(SwinIR(**options, **SWIN), split="features")


@pytest.fixture
def basicsr_arch(monkeypatch):
    """Imports one architecture, past the package's `__init__` files, which fail to import."""
    found = importlib.util.find_spec("basicsr")
    if not found:
        pytest.skip("needs `pip install --no-deps --no-build-isolation basicsr==1.4.2`")
    for name in ("basicsr", "basicsr.archs", "basicsr.utils"):
        package = types.ModuleType(name)
        package.__path__ = [found.submodule_search_locations[0] + name[7:].replace(".", "/")]
        package.get_root_logger = None
        monkeypatch.setitem(sys.modules, name, package)
    return lambda name: getattr(importlib.import_module(f"basicsr.archs.{name.lower()}_arch"), name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("EDSR", {"num_in_ch": 3, "num_out_ch": 3, "num_feat": 8, "num_block": 2, "upscale": 3}),
        ("SwinIR", {"upscale": 2, "upsampler": "pixelshuffle", **SWIN}),
    ],
)
def test_basicsrs_own_modules_and_files(basicsr_arch, name, options, tmp_path):
    model = basicsr_arch(name)(**options)
    check_backbone(model)
    assert model.training
    for one in (model, saved(model, tmp_path)):
        restorer = wrap(one, precision="fp32")
        assert restorer.backbone.feature_channels > 3
        torch.testing.assert_close(restorer(photo(16, 24)), model.eval()(photo(16, 24)))
