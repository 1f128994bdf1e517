import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from helpers import save_image
from rebair_sdk.cli import main
from rebair_sdk.testing import photo

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.deterministic = True


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("REBAIR_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the measuring data: set REBAIR_DATA to its folder")
    return folder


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
def rebair(capsys):
    """Run the command line; returns its exit status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code or 0, *capsys.readouterr()

    return run
