import json
import warnings
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from helpers import PaddedNet, Shift, awaken, small_addon
from rebair_sdk import Offer, RebairError, RebairWarning, hookimpl, load_matcher, using_plugin, wrap
from rebair_sdk.testing import photo


@pytest.fixture
def model():
    return PaddedNet()


@pytest.fixture
def saved(model, tmp_path):
    wrap(model, addon=small_addon(), split="last").save_addon(tmp_path / "addon")
    return tmp_path / "addon"


@pytest.mark.parametrize("split", ["image", "last"])
def test_a_saved_addon_gives_the_same_result(model, split, tmp_path):
    restorer = awaken(
        wrap(model, addon=small_addon("post", "pixels"), split=split, matchers=["flow"] * 2)
    )
    restorer.save_addon(tmp_path)
    arguments = photo(16, 16), [photo(40, 40)]
    assert torch.equal(wrap(model, addon=tmp_path)(*arguments), restorer(*arguments))
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.json",
        "addon.safetensors",
        "README.md",
    }


def test_a_backbone_of_another_shape_is_refused(saved):
    for other in ("tiny-edsr-x4", "tiny-edsr-x2"):
        with pytest.raises(RebairError, match=f"made for PaddedNet.*not fit {other}"):
            wrap(other, addon=saved)


def test_other_weights_get_a_warning(saved):
    with pytest.warns(RebairWarning, match="other weights"):
        wrap(PaddedNet(), addon=saved)


def test_an_image_addon_fits_any_backbone_of_its_scale(model, tmp_path):
    wrap(model, addon=small_addon()).save_addon(tmp_path)
    with pytest.warns(RebairWarning):
        wrap("tiny-edsr-x2", addon=tmp_path)
    with pytest.raises(RebairError, match="does not fit"):
        wrap(nn.Identity(), addon=tmp_path)


HUGE_STAGE = {"role": "robust", "match_against": "input", "alignment": "pre", "growth": 2}
HUGE_STAGE |= {"channels": [1024] * 4, "dense_layers": 16}  # 400 GB


def edit(**fields):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: folder.rename(folder.with_name("gone")), "no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "config.json: no such file"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "config.json").write_text("[]"), "no format version"),
        (lambda folder: (folder / "addon.safetensors").unlink(), "safetensors: no such file"),
        (lambda folder: (folder / "addon.safetensors").write_bytes(b"x" * 99), "damaged"),
        (edit(format_version=99), "needs a newer rebair-sdk"),
        (lambda folder: (folder / "config.json").write_text("[" * 10**5), "not valid JSON"),
        (edit(addon={"stages": [HUGE_STAGE] * 2}), "does not have the layers"),
        (edit(matchers=[None, "flow"]), "one matcher for each stage"),
        (edit(split="middle"), "split: input should be"),
        (edit(matchers=["flow"]), "one matcher for each stage"),
        (edit(addon={"preset": "tiny"}), "does not have the layers"),
    ],
)
def test_a_damaged_addon_is_explained(model, saved, damage, message):
    damage(saved)
    with pytest.raises(RebairError, match=message):
        wrap(model, addon=saved)


def test_saving_never_replaces_other_files(model, tmp_path):
    (tmp_path / "README.md").write_text("My project")
    for folder in (tmp_path, tmp_path / "new/.."):
        with pytest.raises(RebairError, match=r"would replace its README\.md"):
            wrap(model).save_addon(folder)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["My project"]


def test_saving_again_keeps_what_was_added_to_the_card(model, saved):
    card = (saved / "README.md").read_text() + "\nMy own notes.\n"
    (saved / "README.md").write_text(card)
    wrap(model, addon=saved).save_addon(saved)
    assert (saved / "README.md").read_text() == card


def test_other_weights_of_a_matcher_get_a_warning_and_their_path_is_not_saved(tmp_path):
    weights = {n: (w + 0.01).contiguous() for n, w in load_matcher("coarse").state_dict().items()}
    save_file(weights, tmp_path / "mine.safetensors")
    own = load_matcher("coarse", weights=str(tmp_path / "mine.safetensors"))
    wrap("tiny-edsr-x4", matchers=own).save_addon(tmp_path / "addon")
    assert "mine" not in (tmp_path / "addon/config.json").read_text()
    with pytest.warns(RebairWarning, match="other weights or options of the matcher coarse"):
        wrap("tiny-edsr-x4", addon=tmp_path / "addon")
    with warnings.catch_warnings(action="error"):
        wrap("tiny-edsr-x4", addon=tmp_path / "addon", matchers=own)


def test_a_matchers_options_come_back_with_its_addon(tmp_path):
    offer = Offer("shift", "", lambda mode="direct": Shift())
    with using_plugin(SimpleNamespace(rebair_matchers=hookimpl(lambda: [offer])), "shift"):
        wrap("tiny-edsr-x4", matchers=load_matcher("shift", mode="other")).save_addon(tmp_path)
        assert wrap("tiny-edsr-x4", addon=tmp_path).matchers[1].load_options == {"mode": "other"}
