import importlib
import io
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from helpers import save_image, stereo_pair
from rebair_sdk import Restorer, using_plugin
from rebair_sdk.matching import searchable
from rebair_sdk.testing import photo

COMMAND = "restore in --ref refs -o out"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["a.jpg", "b.tif", "c.exr"]):
        save_image(photo(12 + number, 16), f"in/{name}")
    save_image(stereo_pair()[2], "refs/view.png")


def results(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def spy(monkeypatch, owner, name, fail_at=None, error=KeyboardInterrupt):
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(None)
        if len(calls) == fail_at:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_a_rerun_goes_on_where_it_stopped(rebair, monkeypatch):
    calls = spy(monkeypatch, Restorer, "restore", fail_at=2)
    status, out, _ = rebair(*COMMAND.split())
    assert status
    assert "b.tif (16x13) -> out/b.tif (64x52)" in out
    assert list(results()) == ["a.png"]
    status, out, _ = rebair(*COMMAND.split())
    assert (status, out.count("done already"), len(calls)) == (0, 1, 4)
    assert rebair(*COMMAND.split())[1].count("done already") == 3
    before = results()
    assert rebair(*COMMAND.split(), "--compare")[0] == 0
    assert len(results()) == 6
    assert before.items() <= results().items()


@pytest.mark.parametrize(
    "change",
    [
        "--strength 0.5",
        "--scale 2",
        "--backbone tiny-edsr-x4",
        "--addon none",
        "--adapt srtta",
        "in/b.tif",
        "refs/view.png",
        "refs/new.png",
    ],
)
def test_a_result_made_otherwise_is_never_taken_for_done(rebair, change):
    assert rebair(*COMMAND.split())[0] == 0
    before, options = results(), change.split() if change.startswith("-") else []
    if not options:
        save_image(photo(20, 20), change)
    status, out, errors = rebair(*COMMAND.split(), *options)
    assert (status, out, results()) == (1, "", before)
    assert "other" in errors
    assert "--overwrite" in errors


def test_a_resumed_adaptation_that_carries_over_ends_as_an_unbroken_one(rebair):
    settings = [f"--adapt-set={text}" for text in ("mode=domain", "damage=noise:30", "steps=4")]
    command = ["restore", "in/a.jpg", "in/b.tif", "--backbone=tiny-edsr-x2", "--adapt=srtta"]
    rebair(*command, *settings, "-o", "out")
    expected = results()
    Path("out/b.tif").unlink()
    assert rebair(*command, *settings, "-o", "out")[0] == 0
    assert results() == expected


def test_no_bad_file_ends_a_run(rebair, monkeypatch):
    Path("in/0 cut.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:-40])
    Path("in/1 empty.png").touch()
    Path("refs/bad.png").write_text("not a picture")
    spy(monkeypatch, Restorer, "restore", fail_at=1, error=MemoryError("too large"))
    status, _, errors = rebair(*COMMAND.split())
    assert (status, sorted(results())) == (1, ["b.tif", "c.exr"])
    for part in ("0 cut.jpg", "1 empty.png", "bad.png", "a.jpg: MemoryError", "3 of 5 photos"):
        assert part in errors


@pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")
def test_a_name_in_an_old_encoding_is_explained(rebair):
    shutil.copy("in/a.jpg", os.fsdecode(b"in/caf\xe9.jpg"))
    status, _, errors = rebair(*COMMAND.split())
    assert (status, len(results())) == (1, 3)
    assert "not valid UTF-8" in errors


def test_one_photo_in_two_formats_gets_two_results(rebair):
    save_image(torch.rand(1, 3, 9, 9), "in/A.webp")
    assert rebair(*COMMAND.split())[0] == 0
    assert sorted(results()) == ["A.webp.png", "a.jpg.png", "b.tif", "c.exr"]
    with Image.open("out/A.webp.png") as result:
        assert result.size == (36, 36)


def test_each_reference_is_prepared_once(rebair, monkeypatch):
    calls = spy(monkeypatch, searchable, "find_keypoints")
    assert (rebair(*COMMAND.split())[0], len(results()), len(calls)) == (0, 3, 1)


def test_a_terminal_gets_a_progress_bar(rebair, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, errors = rebair(*COMMAND.split())
    assert "2/3" in errors
    assert "2/3" not in out


def test_every_file_of_a_folder_is_restored_or_named(rebair):
    for folder in ("in", "refs"):
        for name in ("d.jfif", "e.GIF", "f.avif", "g.pcx", "2020/h.png"):
            Path(folder, name).parent.mkdir(exist_ok=True)
            Image.new("RGB", (16, 16), "teal").save(f"{folder}/{name}")
    status, out, errors = rebair(*COMMAND.split(), "--addon", "none")
    assert (status, sorted(results())) == (
        0,
        ["a.png", "b.tif", "c.exr", "d.png", "e.png", "f.png"],
    )
    assert [errors.count(name) for name in ("g.pcx", "2020", "--recursive")] == [2, 2, 2]
    assert "h.png" not in out


@pytest.mark.parametrize("command", ["restore", "degrade"])
def test_subfolders_are_mirrored_but_for_the_output(rebair, command):
    save_image(photo(12, 16), "in/2020/may/a.jpg")
    Path("in/2020/again").symlink_to("..")
    for _ in range(2):
        assert rebair(command, "in", "-r", "-o", "in/out", "--overwrite")[::2] == (0, "")
    made = sorted(path.as_posix() for path in Path("in/out").rglob("*.*"))
    assert made == [f"in/out/{name}" for name in ("2020/may/a.png", "a.png", "b.tif", "c.exr")]


@pytest.mark.parametrize("moment", ["a.png", "b.tif"])
def test_what_another_run_writes_meanwhile_is_neither_done_nor_replaced(
    rebair, monkeypatch, moment
):
    restore = Restorer.restore

    def with_a_rival(*arguments):
        if not Path("out", moment).exists():
            save_image(photo(5, 5), f"out/{moment}")
        return restore(*arguments)

    monkeypatch.setattr(Restorer, "restore", with_a_rival)
    status, out, errors = rebair("restore", "in", "-o", "out")
    assert (status, "done already" in out, f"{moment} exists already" in errors) == (1, False, True)
    with Image.open(f"out/{moment}") as kept:
        assert kept.size == (5, 5)


def test_a_result_of_other_code_is_not_done(rebair, tmp_path, monkeypatch):
    (source := tmp_path / "my_plugin.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with using_plugin(importlib.import_module("my_plugin"), "mine"):
        assert rebair("restore", "in/a.jpg", "-o", "out")[0] == 0
        assert "done already" in rebair("restore", "in/a.jpg", "-o", "out")[1]
        source.write_text("GAIN = 2")
        assert "exists already" in rebair("restore", "in/a.jpg", "-o", "out")[2]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".exr"])
def test_a_result_is_done_only_while_it_is_whole(rebair, suffix):
    command, path = ("restore", "in/a.jpg", "-o", f"a{suffix}"), Path(f"a{suffix}")
    editor = b'<a xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:CreatorTool="An editor"/>'
    Image.new("RGB", (16, 12), "teal").save("in/a.jpg", xmp=editor)
    rebair(*command)
    assert "done already" in rebair(*command)[1]
    path.write_bytes(path.read_bytes()[:-30])
    assert rebair(*command)[:2] == (1, "")


def test_a_closing_slash_names_a_folder(rebair):
    for folder in ("name.v2/", "name.png/"):
        assert rebair("restore", "in/a.jpg", "-o", folder)[0] == 0
        assert list(results(folder)) == ["a.png"]


def test_a_name_that_grows_too_long_fails_alone(rebair):
    shutil.copy("in/a.jpg", f"in/{'n' * 248}.jpg")
    status, _, errors = rebair("restore", "in", "-o", "out", "--compare")
    assert (status, len(results()), "name too long" in errors) == (1, 6, True)


def test_output_in_a_narrow_encoding_stops_no_photo(rebair, monkeypatch):
    shutil.copy("in/a.jpg", "写真.jpg")
    monkeypatch.setattr(sys, "stdout", log := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert (rebair("restore", "写真.jpg", "-o", "out")[0], list(results())) == (0, ["写真.png"])
    assert rb"\u5199\u771f.jpg" in log.buffer.getvalue()
