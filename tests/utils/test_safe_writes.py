"""Full disks, paths that lead back, kills and other runs: nothing is lost or left behind."""

import io
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import save_image
from rebair_sdk import RebairError, wrap, write_state
from rebair_sdk.cli import main
from rebair_sdk.io import SUFFIXES, Picture, write_picture
from rebair_sdk.testing import photo
from rebair_sdk.training.progress import Progress
from rebair_sdk.training.tensorboard_log import TensorBoardLog
from rebair_sdk.utils.files import atomic_write, check_can_write, sole_use, write_bytes

resource = pytest.importorskip("resource", reason="needs POSIX's limits, links and modes")

KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from rebair_sdk.utils.files import sole_use, write_bytes
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
with sole_use(folder := pathlib.Path(sys.argv[1])):
    write_bytes(folder / "a.bin", b"new")
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x2", addon=None, device="cpu")


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep bytecode that it cut off.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", sorted({*SUFFIXES} - {".jpeg", ".tiff"}))
def test_a_picture_cut_off_at_any_byte_keeps_the_old_one(suffix):
    picture, path = Picture(photo(4, 5)), Path(f"a{suffix}")
    write_picture(picture, path, "stamp")
    size = path.stat().st_size
    path.write_text("old")
    for room in range(size):
        with pytest.raises(RebairError, match=f"Cannot write {path}"), room_for(room):
            write_picture(picture, path, "stamp")
        assert everything() == {path: b"old"}
    with room_for(size):
        write_picture(picture, path, "stamp")
    assert path.stat().st_size == size


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_picture_of_many_blocks_cut_off(suffix):
    picture, path = Picture(torch.rand(1, 3, 90, 90)), Path(f"a{suffix}")
    write_picture(picture, path)
    before, size = everything(), path.stat().st_size
    for room in (*range(0, size, 2048), size - 1):
        for target in (path, "new/folder" / path):
            with pytest.raises(RebairError, match="Cannot write"), room_for(room):
                write_picture(picture, target)
        assert everything() == before


@pytest.mark.parametrize(
    "command",
    [
        "restore in.png -o out --compare --overwrite",
        "degrade in.png -o out --overwrite",
        "demo -o out",
        "new-plugin mine -o out",
    ],
)
def test_a_command_that_is_cut_off_says_so_and_changes_nothing(rebair, monkeypatch, command):
    save_image(photo(24, 32), "in.png")
    monkeypatch.setattr("rebair_sdk.cli.demo.LEFT", Path("in.png"))
    monkeypatch.setattr("rebair_sdk.cli.demo.RIGHT", Path("in.png"))
    assert rebair(*command.split())[0] == 0
    sizes = [len(content) for content in everything("out").values() if content]
    if "new-plugin" in command:
        command = command.replace("out", "another/out")
    before = everything()
    for room in (0, min(sizes) - 1, max(sizes) - 1):
        with room_for(room):
            status, _, errors = rebair(*command.split())
        assert (status, "file too large" in errors) == (1, True)
        assert everything() == before


def test_a_training_that_is_cut_off_keeps_its_last_save(rebair):
    save_image(photo(64, 64), "data/a.png")
    Path("run.toml").write_text('batch_size = 1\ncrop = 16\n[addon]\npreset = "tiny"')
    command = "train", "--data", "data", "-o", "out", "--config", "run.toml", "--steps"
    assert rebair(*command, 1)[0] == 0
    before = everything()
    for room in (0, Path("out/training.safetensors").stat().st_size // 2):
        with room_for(room):
            status, _, errors = rebair(*command, 2)
        assert (status, "file too large" in errors) == (1, True)
        assert everything() == before


def test_a_state_that_is_cut_off_keeps_the_old_one():
    Path("a.safetensors").write_text("old")
    with pytest.raises(RebairError, match="file too large"), room_for(100):
        write_state("a.safetensors", "run", {}, {"a": torch.zeros(99)})
    assert everything() == {Path("a.safetensors"): b"old"}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_tensorboard_says_where_it_cannot_write():
    Path("taken").mkdir()
    Path("taken/tensorboard").touch()
    with pytest.raises(RebairError, match="Cannot write taken/tensorboard"):
        TensorBoardLog(Path("taken"), 0)
    board = TensorBoardLog(Path("run"), 0)

    def log():
        board.add_step(Progress("training", 1, 2, 0.5, None, 0.1))
        board.close()

    with pytest.raises(RebairError, match="run/tensorboard: file too large"), room_for(1):
        log()


FOLDERS = ["in", "IN", "refs", "new", "new/..", "in/..", ".", "to-in", "to-here", "to-new", "hard"]
NAMES = ["", "a.png", "A.PNG", "b.jpg", "b.png", "c.png", "to-a.png", "a.compare.png"]


@settings(max_examples=80)
@given(
    folders=st.lists(st.sampled_from(FOLDERS), max_size=3),
    name=st.sampled_from(NAMES),
    way=st.sampled_from(["restore in", "restore in/a.png", "degrade in", "save", "compare"]),
)
@example(folders=["new/..", "in"], name="", way="restore in")
@example(folders=["new/..", "to-in"], name="", way="degrade in")
@example(folders=["new/..", "refs"], name="a.png", way="restore in/a.png")
@example(folders=["to-new", "in/..", "..", "in"], name="a.png", way="save")
@example(folders=["refs"], name="c.png", way="compare")
def test_no_output_path_changes_an_input_or_a_reference(restorer, folders, name, way):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        originals = ["in/a.png", "in/b.jpg", "refs/a.png", "refs/c.png", "refs/a.compare.png"]
        originals = [save_image(torch.rand(1, 3, 8, 8), Path(path)) for path in originals]
        Path("hard").mkdir()
        Path("hard/a.png").hardlink_to("in/a.png")
        for link, target in {"in": "in", "here": ".", "new": "new", "a.png": "in/a.png"}.items():
            Path(f"to-{link}").symlink_to(target)
        output, before = "/".join([".", *folders, name]), everything()
        if not Path(os.path.realpath(output)).is_relative_to(Path.cwd()):
            return
        with suppress(RebairError, SystemExit):
            if way.startswith("restore"):
                options = "--ref refs --addon none --backbone tiny-edsr-x2 --compare --overwrite"
                main([*way.split(), *options.split(), "-o", output])
            elif way.startswith("degrade"):
                originals = originals[:2]
                main([*way.split(), "--overwrite", "-o", output])
            else:
                result = restorer.restore("in/a.png", "refs")
                (result.save if way == "save" else result.save_comparison)(output)
        if way not in ("restore in", "degrade in"):
            originals.remove(Path("in/b.jpg"))
        assert [path.read_bytes() for path in originals] == [before[path] for path in originals]


def test_a_result_never_replaces_its_sources(restorer, rebair):
    for name in ("a.png", "ref.png", "other.png"):
        save_image(photo(8, 8), name)
    before = everything()
    with Image.open("a.png") as opened:
        results = [restorer.restore(source, "ref.png") for source in ("a.png", opened)]
    for result in results:
        for name in ("a.png", "ref.png", "new/../a.png"):
            with pytest.raises(RebairError, match="is an input or a reference"):
                result.save(name)
    for command in ("restore", "degrade"):
        assert "exists already" in rebair(command, "a.png", "-o", "new/../other.png")[2]
    assert everything() == before
    results[0].save("other.png")
    assert Path("other.png").read_bytes() != before[Path("other.png")]


def test_a_state_never_replaces_the_backbone(rebair):
    Path("model.safetensors").write_text("weights")
    options = "--adapt srtta --backbone model.safetensors --save-state ./model.safetensors"
    errors = rebair("restore", "a.png", "-o", "b.png", *options.split(), "--overwrite")[2]
    assert "model.safetensors is an input" in errors


@pytest.mark.parametrize("private", ["a.png", "ref.png", "out.exr", "out.png"])
def test_a_result_is_open_to_nobody_who_could_not_read_its_sources(restorer, private):
    for name in ("a.png", "ref.png", private):
        save_image(photo(8, 8), name)
    Path(private).chmod(0o600)
    result, output = restorer.restore("a.png", "ref.png"), private if "out" in private else "b.tif"
    result.save(output)
    result.save_comparison("compare.png")
    assert Path(output).stat().st_mode & 0o777 == 0o600
    due = private if "out" not in private else "a.png"
    assert Path("compare.png").stat().st_mode == Path(due).stat().st_mode


def test_the_next_write_clears_away_what_a_kill_left():
    write_bytes(Path("out/a.bin"), b"old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, "out"])
    assert (killed.returncode, Path("out/a.bin").read_bytes()) == (-signal.SIGKILL, b"old")
    with sole_use(Path("out")):
        write_bytes(Path("out/a.bin"), b"new")
    assert everything("out") == {Path("out/a.bin"): b"new"}


def test_a_folder_in_use_is_refused_to_a_second_run():
    with sole_use(Path("out")):
        with pytest.raises(RebairError, match="out: another run"), sole_use(Path("x/../out")):
            pytest.fail("both runs went ahead")
        write_bytes(Path("out/a.bin"), b"first")
    with sole_use(Path("out")):
        pass
    assert everything("out") == {Path("out/a.bin"): b"first"}
    with pytest.raises(RebairError, match="no data"), sole_use(Path("unused/run")):
        raise RebairError("There is no data.")
    assert not Path("unused").exists()


def test_of_many_writers_that_may_not_replace_exactly_one_wins():
    def write(number):
        with suppress(RebairError), atomic_write(Path("a.bin"), replace=False) as temporary:
            temporary.write_bytes(bytes([number]) * 100_000)
            return number

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(write, range(1, 25)))
    assert everything() == {Path("a.bin"): bytes([winner]) * 100_000}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (io.BytesIO(), "BytesIO>: give format="),
        (None, "is not a path"),
        ("a\0.png", "null character"),
        ("a" * 252 + ".png", "name too long"),
        ("a" * 300 + "/a.png", "name too long"),
    ],
)
def test_what_is_no_file_name_is_refused(restorer, path, message):
    with pytest.raises(RebairError, match=message):
        restorer.restore(photo(8, 8)).save(path)
    assert not everything()


def test_a_name_of_the_greatest_length_or_with_a_tilde_works():
    for name in ("a" * 251 + ".png", "~draft.png"):
        assert Path(save_image(photo(4, 4), name)).exists()


def test_an_unwritable_folder_is_tried_once(monkeypatch):
    tries = []

    def refuse(path, *arguments, **options):
        tries.append(path)
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        with pytest.raises(RebairError, match=r"new/a\.png: permission denied"):
            check_can_write(Path("new/a.png"))
    assert (len(tries), everything()) == (1, {})
