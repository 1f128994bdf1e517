import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from torch import nn

import rebair_sdk
from helpers import run
from rebair_edsr.network import EDSR
from rebair_sdk import (
    BackboneSpec,
    Claim,
    Offer,
    RebairError,
    RebairWarning,
    describe,
    hookimpl,
    registry,
    using_plugin,
    wrap,
)
from rebair_sdk.registry import claim_by_keys
from rebair_sdk.testing import check_backbone


def claiming(name, priority):
    @hookimpl
    def rebair_claim_module(model):
        return Claim(lambda: BackboneSpec(model, name, scale=1), priority)

    return using_plugin(SimpleNamespace(rebair_claim_module=rebair_claim_module), name)


@pytest.mark.parametrize("name", ["tiny-edsr-x2", "tiny-edsr-x4"])
def test_the_shipped_backbones_meet_the_contract(device, name):
    check_backbone(name, device=device)


def test_priority_then_plugin_settles_a_claim():
    with claiming("low", 1), claiming("high", 2):
        assert wrap(nn.Identity()).backbone.name == "high"
        assert wrap(nn.Identity(), plugin="low").backbone.name == "low"
        with claiming("rival", 2), pytest.raises(RebairError, match=r"high and rival.*plugin="):
            wrap(nn.Identity())


def test_a_hook_that_fails_is_named_and_skipped():
    @hookimpl
    def rebair_claim_weights(weights):
        raise KeyError("oops")

    plugin = SimpleNamespace(rebair_claim_weights=rebair_claim_weights)
    with (
        using_plugin(plugin, "faulty"),
        pytest.warns(RebairWarning, match="'faulty' is broken.*oops"),
    ):
        assert wrap("tiny-edsr-x2").backbone.scale == 2


def offering(name, load):
    return using_plugin(
        SimpleNamespace(rebair_backbones=hookimpl(lambda: [Offer(name, "", load)])), "rival"
    )


def test_a_name_that_two_plugins_offer_needs_the_plugins_name():
    with offering("tiny-edsr-x4", registry.offers("rebair_backbones")["tiny-edsr-x2"].load):
        with pytest.raises(RebairError, match="edsr:tiny-edsr-x4 or rival:tiny-edsr-x4"):
            wrap("tiny-edsr-x4")
        assert [wrap(f"{p}:tiny-edsr-x4").backbone.scale for p in ("edsr", "rival")] == [4, 2]


def buggy(*_):
    raise NameError("name 'torhc' is not defined")


def test_a_plugins_bug_is_blamed_on_the_plugin(rebair, tmp_path):
    hooks = claim_by_keys({"conv_last.weight"}, buggy, buggy)
    plugin = SimpleNamespace(rebair_claim_weights=hooks[0], rebair_claim_module=hooks[1])
    model, line = EDSR(2, 8, 1), ("eval", tmp_path, "--backbone", "tiny-edsr-x4")
    with using_plugin(plugin, "mine"):
        with pytest.raises(RebairError, match=r"plugin 'mine' failed.*NameError.*torhc.*\"none\""):
            wrap(model)
        assert wrap(model, plugin="none").backbone.spec.split is None
        (status, _, plain), (_, _, traced) = rebair(*line), rebair("--debug", *line)
    assert (status, "Traceback" in plain, "in buggy" in traced) == (1, False, True)
    with offering("mine", buggy), pytest.raises(RebairError, match=r"offers.*'mine'.*NameError"):
        wrap("mine")


def python(code, folder=None):
    return run(sys.executable, "-c", code, folder=folder)


def test_a_plugin_that_cannot_be_imported_is_named_and_the_rest_work(tmp_path):
    info = tmp_path / "rotten-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: rotten\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rebair]\nrotten = rotten\n")
    (tmp_path / "rotten.py").write_text("import a_library_that_is_missing")
    listing = python("from rebair_sdk.cli import main; main(['plugins'])", tmp_path)
    assert "'rotten' is broken: ModuleNotFoundError" in listing
    assert all(name in listing for name in ("tiny-edsr-x4", "ccn", "flow", "spandrel"))


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["plugins"]])
def test_help_and_listings_import_no_torch(arguments):
    code = f"import sys; from rebair_sdk.cli import app; app({arguments}, standalone_mode=False)"
    assert python(code + "; print('torch' in sys.modules)").endswith("False\n")


def test_the_default_pipeline_imports_no_spandrel():
    code = (
        "import sys, rebair_sdk; rebair_sdk.wrap('tiny-edsr-x4'); print('spandrel' in sys.modules)"
    )
    assert python(code) == "False\n"


def test_every_public_name_exists():
    assert all(getattr(rebair_sdk, name) is not None for name in rebair_sdk.__all__)


@pytest.mark.filterwarnings("ignore:.*does not resemble")
def test_a_plugin_without_settings_may_build_on_one_that_guesses():
    @hookimpl
    def rebair_claim_weights(weights):
        return Claim(lambda: replace(describe(weights, "edsr"), split="conv_last"))

    with using_plugin(SimpleNamespace(rebair_claim_weights=rebair_claim_weights), "mine"):
        check_backbone(EDSR(2, 8, 1).state_dict())
