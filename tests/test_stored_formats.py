"""What users stored with a release opens in every later one. Never rewrite a folder of `stored/`.

For a new format, add a folder: python tests/test_stored_formats.py NEW_FOLDER EMPTY_FOLDER
"""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers import PaddedNet, Shift, small_addon, stereo_pair
from rebair_sdk import TrainConfig, load_adaptation, psnr, train, wrap
from rebair_sdk.ops import resize
from rebair_sdk.samples import LEFT
from rebair_sdk.testing import photo

FOLDER = Path(__file__).parent / "stored"
STORED = sorted(path.parent for path in FOLDER.glob("*/*/training.safetensors"))
STATES = sorted(path.parent for path in FOLDER.glob("*/*/state.safetensors"))
ADDONS = {"pixels": ("pixels",), "features": ("post", "pre"), "one-matcher": ("bands", "pixels")}
MATCHERS = {"one-matcher": ("coarse", None)}


def backbone():
    model = PaddedNet()
    for weight in model.parameters():
        weight.data = torch.arange(weight.numel()).view_as(weight) * 7 % 16 / 32 - 0.25
    return model


def output_of(folder):
    matchers = [name and Shift() for name in MATCHERS.get(folder.name, ADDONS[folder.name])]
    restorer = wrap(backbone(), addon=folder, matchers=matchers, precision="fp32")
    return restorer(photo(12, 12), [photo(30, 30), photo(28, 40, 1)])


def train_in(folder, photos, steps):
    shutil.copy(LEFT, photos)
    addon = small_addon(*ADDONS[folder.name], channels=(16, 4), fold=2, growth=0.25)
    config = TrainConfig(steps=steps, batch_size=2, crop=32, longest_side=128, learning_rate=0.02)
    restorer = wrap(backbone(), addon=addon, split="last", matchers=MATCHERS.get(folder.name))
    return train(restorer, photos, folder, config)


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_addon_gives_its_output_and_its_run_resumes(folder, tmp_path):
    expected = load_file(folder / "output.safetensors")["output"]
    assert (expected - backbone()(photo(12, 12))).abs().max() > 1e-3
    torch.testing.assert_close(output_of(folder), expected)
    copy = shutil.copytree(folder, tmp_path / folder.name)
    assert train_in(copy, tmp_path, steps=4).done == 4
    assert load_file(copy / "training.safetensors")["optimizer1/0.step"] == 4


def test_a_stored_addon_in_one_file_gives_the_output_of_its_folder():
    restorer = wrap(
        backbone(), addon=FOLDER / "4/pixels.safetensors", matchers=[Shift()], precision="fp32"
    )
    expected = load_file(FOLDER / "4/pixels/output.safetensors")["output"]
    torch.testing.assert_close(restorer(photo(12, 12), [photo(30, 30), photo(28, 40, 1)]), expected)


def test_the_addon_that_was_shipped_in_format_1_gives_its_output_and_still_gains():
    folder, image = FOLDER / "1/general", resize(photo(50, 50)[..., 1:49, 1:49], (12, 12))
    fixed = wrap("tiny-edsr-x4", addon=folder, matchers=[Shift(), Shift()], precision="fp32")
    expected = load_file(folder / "output.safetensors")["output"]
    torch.testing.assert_close(fixed(image, [photo(52, 52), photo(50, 56, 1)]), expected)
    (image, target, reference), restorer = stereo_pair(), wrap("tiny-edsr-x4", addon=folder)
    assert psnr(restorer(image, [reference]), target) > psnr(restorer(image), target) + 2


def adapting(**options):
    srtta = load_adaptation("srtta-paper", mode="lifelong", damage="noise", crop=8, **options)
    return srtta, wrap(backbone(), adapt=srtta, precision="fp32")


@pytest.mark.parametrize("folder", STATES, ids=lambda path: path.parent.name)
def test_a_stored_adaptation_gives_its_output_and_goes_on(folder, tmp_path):
    expected, state = (
        load_file(folder / "output.safetensors")["output"],
        folder / "state.safetensors",
    )
    assert (expected - backbone()(photo(12, 12))).abs().max() > 1e-3
    torch.testing.assert_close(adapting(state=state, steps=0)[1](photo(12, 12)), expected)
    srtta, restorer = adapting(state=state, steps=1)
    restorer(photo(12, 12))
    srtta.save(tmp_path / "next.safetensors")
    assert load_file(tmp_path / "next.safetensors")["optimizer0/0.step"] == 4


def store_state(folder):
    srtta, restorer = adapting(steps=3, learning_rate=5e-3)
    output = restorer(photo(12, 12))
    srtta.save(folder / "state.safetensors")
    save_file({"output": output.contiguous()}, folder / "output.safetensors")


if __name__ == "__main__":
    destination, scratch = map(Path, sys.argv[1:])
    store_state(destination / "srtta")
    for name in ADDONS:
        train_in(destination / name, scratch, steps=3)
        save_file(
            {"output": output_of(destination / name)}, destination / name / "output.safetensors"
        )
