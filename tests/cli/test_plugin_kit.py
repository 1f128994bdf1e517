"""Plugins as strangers get them: installed by pip, and found by their entry points."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch
from spandrel.architectures.ESRGAN import ESRGAN

from helpers import PIP_ALONE, run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    return lambda package: run(
        sys.executable, "-m", "pip", "install", *PIP_ALONE, "--target", tmp_path / "site", package
    )


@pytest.mark.parametrize("kind", ["backbone", "matcher"])
def test_a_new_plugin_passes_its_tests(rebair, install, tmp_path, kind):
    assert rebair("new-plugin", "My_Net2", "--kind", kind, "-o", tmp_path / "new")[0] == 0
    install(tmp_path / "new")
    assert "passed" in run(sys.executable, "-m", "pytest", folder=tmp_path / "new/tests")
    assert "my-net2" in run(sys.executable, "-m", "rebair_sdk", "plugins")
    assert len((tmp_path / "new/rebair_my_net2/__init__.py").read_text().splitlines()) < 40


def test_the_tutorial_ends_with_a_trained_addon(rebair, install, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(scenes)
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    rebair("new-plugin", "my-net")
    shown = re.search(r"```python\n(class MyNetEncoder.*?)```", tutorial, re.S)[1]
    assert shown in (tmp_path / "rebair-my-net/rebair_my_net/__init__.py").read_text()
    install(tmp_path / "rebair-my-net")
    run(sys.executable, "-c", re.search(r"```python\n(import torch.*?)```", tutorial, re.S)[1])
    command = re.search(r"^rebair (train .*) --steps", tutorial, re.M)[1].split()
    assert "Saved the add-on" in run(sys.executable, "-m", "rebair_sdk", *command, "--steps", 1)
    assert '"split": "features"' in (tmp_path / "my-addon/config.json").read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "no plugin name"),
        ("2fast", "no plugin name"),
        ("flow", "taken"),
        ("full", "exists"),
    ],
)
def test_a_bad_name_or_folder_is_refused(rebair, tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rebair-full/mine").mkdir(parents=True)
    status, _, errors = rebair("new-plugin", name)
    assert status == 1
    assert message in errors
    assert len(list(tmp_path.rglob("*"))) == 2


@pytest.mark.parametrize("options", [{}, {"in_nc": 12, "shuffle_factor": 2}])
def test_the_example_plugin_gives_esrgan_a_feature_split(install, tmp_path, options):
    torch.save(ESRGAN(num_filters=8, num_blocks=1, **options).state_dict(), tmp_path / "esrgan.pth")
    install(ROOT / "examples/rebair-esrgan")
    code = (
        "from rebair_sdk import wrap, testing; testing.check_backbone('esrgan.pth');"
        "print([wrap('esrgan.pth', plugin=p).backbone.feature_channels "
        "for p in (None, 'spandrel')])"
    )
    assert run(sys.executable, "-c", code, folder=tmp_path) == "[8, 3]\n"
