"""Two real processes under torchrun, on loopback."""

import json
import signal
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from helpers import Shift, run, save_image
from rebair_sdk import TrainConfig, train, wrap
from rebair_sdk.testing import photo

RUN = """
crop = 32
longest_side = 128
learning_rate = 1e-3
phases = [{stages = [1], steps = 2}, {stages = [2], steps = 2}, {stages = [1, 2], steps = 6}]
addon.stages = [
  {role = "robust", match_against = "input", alignment = "post", channels = [16], growth = 0.25},
  {role = "precise", match_against = "result", alignment = "pre", channels = [16], growth = 0.25},
]
"""
KILLED_AT_FIVE = """
import os, signal, sys, torch
from rebair_sdk import TrainConfig, train, wrap

def kill(progress):
    if (progress.phase, progress.done) == ("training", 6):
        os.kill(os.getpid(), signal.SIGKILL)

config = TrainConfig.from_toml(sys.argv[1])
torch.manual_seed(0)
restorer = wrap("tiny-edsr-x4", addon=config.addon, device="cpu")
train(restorer, *sys.argv[2:], config, on_progress=kill)
"""
LISTS_THREADS = """
import pathlib, torch
from rebair_sdk import join_processes

with join_processes("cpu"):
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
print([path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")])
"""


def in_two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    line = [*torchrun, "--nproc-per-node=2", "-m", "rebair_sdk", *arguments, "--device", "cpu"]
    return subprocess.run([sys.executable, *map(str, line)], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def weights(folder):
    return load_file(folder / "addon.safetensors")


def assert_same_run(a, b):
    """The moments too, since a gradient of the wrong size would give the same weights."""
    assert weights(a)["stages.1.write_image.weight"].abs().mean() > 5e-4
    first, second = (load_file(folder / "training.safetensors") for folder in (a, b))
    for name, values in first.items():
        assert (values - second[name]).norm() <= 1e-3 * values.norm(), name


def test_two_processes_equal_one_with_the_doubled_batch(scenes, tmp_path, rebair):
    def command(name, settings):
        config = tmp_path / f"{name}.toml"
        config.write_text(f"{settings}\n{RUN}")
        options = "--config", config, "--steps", 5, "--precision", "fp32"
        return "train", "--data", scenes, "-o", tmp_path / name, *options

    done = in_two_processes(*command("two", "batch_size = 1"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved the add-on") == 1
    # Matches are not smooth in the rounding, which differs between sizes of batch.
    doubled = "batch_size = 1\naccumulate = 2"
    assert rebair(*command("one", doubled), "--device", "cpu")[0] == 0
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_two_accumulated_batches_equal_a_doubled_one(scenes, tmp_path):
    (tmp_path / "run.toml").write_text(RUN)
    config = TrainConfig.from_toml(tmp_path / "run.toml").replace(steps=5)
    for size in (1, 2):
        torch.manual_seed(0)
        options = {"matchers": [Shift(), Shift()], "precision": "fp32", "device": "cpu"}
        restorer = wrap("tiny-edsr-x4", addon=config.addon, **options)
        train(
            restorer,
            scenes,
            tmp_path / str(size),
            config.replace(batch_size=size, accumulate=3 - size),
        )
    assert_same_run(tmp_path / "1", tmp_path / "2")


def test_ten_steps_equal_five_a_kill_and_five_more(scenes, tmp_path):
    (file := tmp_path / "run.toml").write_text(f"batch_size = 2\nsave_every = 5\n{RUN}")
    config, rates = TrainConfig.from_toml(file), {"whole": [], "parts": []}
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_FIVE, file, scenes, tmp_path / "parts"]
    )
    assert killed.returncode == -signal.SIGKILL
    for name, seen in rates.items():
        torch.manual_seed(0 if name == "whole" else 1)
        restorer = wrap("tiny-edsr-x4", addon=config.addon, device="cpu")
        train(restorer, scenes, tmp_path / name, config, on_progress=seen.append)
        seen[:] = [progress.learning_rate for progress in seen if progress.phase == "training"]
    assert (len(rates["whole"]), rates["parts"]) == (10, rates["whole"][5:])
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_two_processes_print_the_report_of_one(scenes, rebair):
    command = "eval", scenes, "--json", "--precision", "fp32"
    two, one = json.loads(in_two_processes(*command).stdout), json.loads(rebair(*command)[1])
    assert [row["name"] for row in two["scenes"]] == [row["name"] for row in one["scenes"]]
    gains = [[row["gain"] for row in report["scenes"]] for report in (one, two)]
    assert gains[1] == pytest.approx(gains[0], abs=0.01)


def test_two_processes_restore_each_photo_once_and_finish_despite_a_bad_one(tmp_path):
    for name in "bcde":
        save_image(photo(12, 16), tmp_path / f"in/{name}.png")
    (tmp_path / "in/a.png").write_text("not a picture")
    done = in_two_processes("restore", tmp_path / "in", "-o", tmp_path / "out")
    assert (done.returncode, done.stderr.count("Cannot read the image")) == (1, 1)
    assert done.stdout.count("->") == 4
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == list("bcde")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_of_the_group_outlives_it_to_abort_the_exit(tmp_path):
    (script := tmp_path / "join.py").write_text(LISTS_THREADS)
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    threads = run(sys.executable, *torchrun, "--nproc-per-node=2", script)
    assert "python" in threads
    assert "gloo" not in threads
