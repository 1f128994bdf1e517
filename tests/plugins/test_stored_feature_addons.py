"""Feature-space add-ons whose config.json names a layer, as release 0.1.0 saved them.

The folders in `stored_addons/` were written by that release, with `store`. Never rewrite them.
"""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers import Shift, awaken, small_addon
from rebair_sdk import wrap
from rebair_sdk.testing import photo
from small_backbones import MODELS

FOLDER = Path(__file__).parent / "stored_addons"
NAMES = ["edsr/x3", "swinir/classical", "swinir/jpeg", "drct/x4", "restormer/colour"]


def backbone(name):
    """With weights that no random number generator decides."""
    model = MODELS[name]()
    for weight in model.parameters():
        steps = torch.arange(weight.numel()).view_as(weight)
        weight.data = (steps * steps * 7 % 31 - 14) / 16 / weight[0].numel() ** 0.5 / 2
    return model


def output_of(model, folder, references):
    restorer = wrap(model, addon=folder, matchers=[Shift()], precision="fp32", device="cpu")
    return restorer(photo(11, 13), references)


def store(name):
    folder, addon = FOLDER / name.replace("/", "-"), small_addon("pre", channels=(4,), heads=1)
    restorer = awaken(wrap(backbone(name), addon=addon))
    with torch.no_grad():
        for weight in restorer.parameters():
            weight *= 3
    restorer.save_addon(folder)
    (folder / "README.md").unlink()
    output = output_of(backbone(name), folder, [photo(60, 60)])
    save_file({"output": output.contiguous()}, folder / "output.safetensors")


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_the_same_output_through_the_written_split(name):
    folder, model = FOLDER / name.replace("/", "-"), backbone(name)
    assert json.loads((folder / "config.json").read_text())["layer"]
    assert not isinstance(wrap(model, addon=folder).backbone.spec.split, str)
    expected = load_file(folder / "output.safetensors")["output"]
    assert (expected - output_of(model, folder, [])).abs().max() > 1e-2
    for source in (model, model.state_dict()):
        torch.testing.assert_close(output_of(source, folder, [photo(60, 60)]), expected)
