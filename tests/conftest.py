import os
from functools import partial
from pathlib import Path

import cv2
import pytest
import torch
from hypothesis import settings
from torchvision.models import AlexNet_Weights, alexnet

import skips
from helpers import needs_cuda, parity_case, save_image
from rebair_sdk.cli import main
from rebair_sdk.testing import photo
from stand_ins import stored_case

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each core has a worker of its own, and the variables reach the processes that tests start.
    os.environ.update(OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.deterministic = True


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


def pytest_configure(config):
    if config.getoption("--strict-skips"):
        config.pluginmanager.register(skips)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _small_sample_scene(monkeypatch):
    """Dozens of trainings validate on it."""
    monkeypatch.setattr("rebair_sdk.training.validation._SAMPLE_SIDE", 128)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("REBAIR_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(skips.NO_DATA)
    return folder


@pytest.fixture(params=["stored", "full_data"])
def parity(request, tmp_path):
    """From a case's name to a stand-in checkpoint, its inputs and outputs, and their tolerances."""
    if request.param == "stored":
        yield partial(stored_case, folder=tmp_path)
    else:
        yield partial(parity_case, request.getfixturevalue("shared"), folder=tmp_path)
    for checkpoint in tmp_path.glob("*.pth"):  # Together they take a gigabyte.
        checkpoint.unlink()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Four scenes of two overlapping views, and one loose photo."""
    folder, whole = tmp_path_factory.mktemp("scenes"), photo(380, 500)
    for index, (y, x) in enumerate([(0, 0), (0, 170), (130, 0), (130, 170)]):
        save_image(whole[..., y : y + 96, x : x + 128], folder / f"scene{index}/target.png")
        save_image(whole[..., y + 3 : y + 107, x + 6 : x + 126], folder / f"scene{index}/ref.png")
    save_image(whole[..., 250:346, 340:468], folder / "loose.jpg")
    return folder


@pytest.fixture
def torch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return tmp_path / "torch"


@pytest.fixture
def alexnet_stand_in(torch_home):
    """Random weights where torchvision keeps its download. They prove the wiring of LPIPS."""
    with torch.device("meta"):
        model = alexnet()
    weights = {name: torch.zeros(1).expand(w.shape) for name, w in model.state_dict().items()}
    for name, weight in model.features.state_dict().items():
        weights[f"features.{name}"] = torch.randn(weight.shape) * 0.03
    (folder := torch_home / "hub/checkpoints").mkdir(parents=True)
    torch.save(weights, folder / AlexNet_Weights.DEFAULT.url.rpartition("/")[2])


@pytest.fixture
def rebair(capsys):
    """Run the command line; returns its exit status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code or 0, *capsys.readouterr()

    return run
