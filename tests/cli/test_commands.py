import json
import re
import shutil
from importlib.metadata import version

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import save_image, small_addon, stereo_pair
from rebair_sdk import RebairError, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.io import read_picture


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, _, reference = stereo_pair()
    save_image(image, "in.png")
    save_image(reference, "refs/[bold] view.PNG")
    save_image(torch.rand(1, 3, 80, 80), "noise.png")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_restore_sharpens_and_says_what_it_used(rebair):
    status, out, _ = rebair(
        "restore", "in.png", "--ref", "refs", "--ref", "noise.png", "-o", "out.png", "--compare"
    )
    assert status == 0
    assert re.search(r"\[bold\] view.PNG: added detail to \d+%", out)
    assert "out.png (208x160), with blind\n" in out
    assert "noise.png: no match" in out
    image, target, _ = stereo_pair()
    assert psnr(read_picture("out.png").colour, target) > psnr(wrap("blind")(image), target) + 1
    with Image.open("out.compare.png") as comparison:
        assert comparison.width > 4 * 208


def test_restore_says_when_nothing_matched(rebair):
    assert (
        "No reference matched"
        in rebair("restore", "in.png", "--ref", "noise.png", "-o", "a.png")[1]
    )
    assert "No references were given" in rebair("restore", "in.png", "-o", "b.png", "--compare")[1]


def test_restore_passes_its_options_on(rebair):
    options = "--backbone tiny-edsr-x2 --scale 1.5 --matcher flow --precision fp32 --device cpu"
    assert rebair("restore", "in.png", "--ref", "refs", "-o", "out", *options.split())[0] == 0
    assert read_picture("out/in.png").colour.shape == (1, 3, 60, 78)


def test_quality_reaches_the_restorer_and_is_a_part_of_what_counts_as_done(rebair):
    line = "restore", "in.png", "--ref", "refs", "-o", "a.png"
    assert rebair(*line, "--quality", "fast")[0] == 0
    fast = read_picture("a.png").colour
    assert "exists already" in rebair(*line)[2]
    assert rebair(*line, "--overwrite")[0] == 0
    assert not torch.equal(read_picture("a.png").colour, fast)


def test_strength_scales_what_references_add(rebair):
    image, _, reference = stereo_pair()
    restorer = wrap("blind")
    bare, full, half = (restorer(image, [reference], strength=s) for s in (0, 1, 0.5))
    assert torch.equal(bare, restorer(image))
    torch.testing.assert_close(half, (bare + full) / 2)
    assert rebair("restore", "in.png", "--ref", "refs", "-o", "out.png", "--strength", 0.5)[0] == 0
    assert (
        psnr(read_picture("out.png").colour, half) > psnr(read_picture("out.png").colour, full) + 10
    )
    with pytest.raises(RebairError, match="strength must be"):
        restorer(image, strength=float("nan"))


def test_a_mask_keeps_references_out_and_is_a_part_of_what_counts_as_done(rebair):
    save_image(torch.arange(52).expand(1, 1, 40, 52) // 26 * 1.0, "mask.png")
    line = "restore", "in.png", "--ref", "refs", "--mask", "mask.png", "-o"
    assert rebair(*line, "out.png")[0] == rebair("restore", "in.png", "-o", "bare.png")[0] == 0
    change = read_picture("out.png").colour != read_picture("bare.png").colour
    assert change[..., :104].any()
    assert not change[..., 104:].any()
    assert rebair(*line, "mask.png", "--overwrite")[0] == 1
    save_image(torch.zeros(1, 1, 40, 52), "mask.png")
    assert "exists already" in rebair(*line, "out.png")[2]


def test_a_saved_addon_brings_its_shipped_backbone(rebair):
    wrap("tiny-edsr-x2", split="features").save_addon("mine")
    status, out, errors = rebair("restore", "in.png", "--addon", "mine", "-o", "out.png")
    assert (status, errors) == (0, "")
    assert "with tiny-edsr-x2" in out


def test_scale_1_sharpens_a_soft_photo(rebair):
    _, target, _ = stereo_pair()
    soft = Degradation("blur:2")(target, 1, np.random.default_rng(0))
    save_image(soft, "soft.png")
    assert rebair("restore", "soft.png", "--ref", "refs", "-o", "out.png", "--scale", 1)[0] == 0
    assert psnr(read_picture("out.png").colour, target) > psnr(soft, target) + 1.2


def test_a_bad_file_does_not_end_a_batch(rebair, tmp_path):
    (tmp_path / "bad.jpg").write_text("not a picture")
    status, _, errors = rebair("restore", "bad.jpg", "in.png", "-o", "out")
    assert (status, [path.name for path in (tmp_path / "out").iterdir()]) == (1, ["in.png"])
    assert "bad.jpg" in errors


def test_only_overwrite_replaces_an_earlier_result(rebair, tmp_path):
    assert rebair("restore", "in.png", "-o", "noise.png")[0] == 1
    assert read_picture("noise.png").colour.shape[2] == 80
    assert rebair("restore", "in.png", "-o", "noise.png", "--overwrite")[0] == 0
    assert read_picture("noise.png").colour.shape[2] == 160


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("restore gone.png -o out.png", "gone.png: no such file"),
        ("restore text.png -o out", "text.png: it is damaged"),
        ("restore in.png --ref gone.png -o out.png", "gone.png: no such file"),
        ("restore in.png --ref text.png -o out.png", "text.png: it is damaged"),
        ("restore in.png --ref empty -o out.png", "empty holds no images"),
        ("restore in.png --backbone gone.pth -o out.png", "gone.pth: no such file"),
        ("restore in.png --backbone text.png -o out.png", "text.png is cut short"),
        ("restore in.png --addon gone -o out.png", "gone: there is no such folder"),
        (
            "restore in.png --backbone tiny-edsr-x4 --addon for-x2 -o out.png",
            "made for tiny-edsr-x2",
        ),
        ("restore in.png --matcher magic -o out.png", "no matcher 'magic'"),
        ("restore in.png --scale 0 -o out.png", "scale must be"),
        ("restore in.png -o out.txt", "must end in"),
        ("restore in.png -o text.png/out.png", "Cannot write"),
        ("restore in.png noise.png -o out.png", "cannot share"),
        ("restore in.png twin/in.png -o out", "would both be saved"),
        ("restore in.png -o noise.png", "exists already"),
        ("restore in.png --tile 3 -o out.png", "tile must be"),
        ("restore in.png -o . --overwrite", "is an input"),
        ("restore in.png --ref noise.png -o noise.png --overwrite", "or a reference"),
        ("eval gone", "gone: no such file"),
        ("eval empty", "holds no images"),
        ("eval refs --degradation fog", "not a degradation"),
        ("train --data gone -o out", "gone: no such file"),
        ("train --data . -o out", "text.png: it is damaged"),
        ("train --data refs -o in.png", "it is a file"),
        ("train --data refs -o out --steps 0", "steps: input should be greater"),
        ("train --data refs -o out --config gone.toml", "gone.toml: no such file"),
        ("train --data refs -o out --config text.png", "not valid TOML"),
        ("train --data refs -o out --config bad.toml", "bad.toml .* stepz: there is no such"),
        ("train --data refs -o out --config deep.toml", "deep.toml is not valid TOML"),
        ("train --data refs -o out --config endless.toml", "endless.toml .* steps"),
        (f"train --data refs -o out --steps {10**21}", "steps: input should be less"),
        (f"restore {'n' * 300}.png -o out", "name too long"),
        (f"new-plugin mine -o {'n' * 300}", "name too long"),
    ],
)
def test_a_mistake_gets_one_sentence_and_writes_nothing(rebair, tmp_path, command, message):
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "bad.toml").write_text("stepz = 3")
    (tmp_path / "deep.toml").write_text("steps = " + "[" * 9999)
    (tmp_path / "endless.toml").write_text("steps = 1e21")
    (tmp_path / "empty").mkdir()
    (tmp_path / "twin").mkdir()
    shutil.copy("in.png", "twin")
    if "for-x2" in command:
        wrap("tiny-edsr-x2", addon=small_addon()).save_addon("for-x2")
    before = files(tmp_path)
    status, out, errors = rebair(*command.split())
    assert (status, out) == (1, "")
    assert re.fullmatch(f"Error: .*{message}.*\\.\n", errors)
    assert files(tmp_path) == before
    assert not (tmp_path / "out").exists()


def test_eval_prints_a_table_or_json(rebair, scenes):
    report = json.loads(rebair("eval", scenes, "--json")[1])
    table = rebair("eval", scenes)[1].splitlines()
    for row, line in zip([*report["scenes"], report["mean"]], table[2:8], strict=True):
        assert line.split()[0] == row["name"]
        assert f"{row['wrapped']['psnr']:.2f}" in line
        assert f"{row['backbone']['ssim']:.4f}" in line
        assert f"{row['gain']:+.2f}" in line


def test_train_reads_a_config_resumes_and_gives_an_addon_that_restores(rebair, scenes, tmp_path):
    (tmp_path / "run.toml").write_bytes(
        b'\xef\xbb\xbfsteps = 2\r\nbatch_size = 2\r\n[addon]\r\npreset = "tiny"'
    )
    command = ["train", "--data", scenes, "-o", "addon", "--config", "run.toml"]
    assert re.search(
        r"after 2 steps. It gains \S+ dB on .* shipped .* no better.$", rebair(*command)[1]
    )
    assert "2 steps already" in rebair(*command)[1]
    assert "after 3 steps" in rebair(*command, "--steps", 3)[1]
    assert rebair("restore", "in.png", "--ref", "refs", "--addon", "addon", "-o", "out.png")[
        ::2
    ] == (0, "")


def test_the_version_is_shown(rebair):
    assert rebair("--version")[:2] == (0, f"rebair-sdk {version('rebair-sdk')}\n")
