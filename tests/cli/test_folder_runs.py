import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from helpers import save_image, stereo_pair
from rebair_sdk import Restorer, photos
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
    calls = spy(monkeypatch, photos, "find_keypoints")
    assert (rebair(*COMMAND.split())[0], len(results()), len(calls)) == (0, 3, 1)


def test_a_terminal_gets_a_progress_bar(rebair, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, errors = rebair(*COMMAND.split())
    assert "2/3" in errors
    assert "2/3" not in out
