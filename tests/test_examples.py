import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def figures(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(EXAMPLES / name)
        return [float(figure) for figure in re.findall(r"(\S+) dB", capsys.readouterr().out)]

    return run


def test_wrap_your_model(figures):
    alone, wrapped = figures("wrap_your_model.py")
    assert wrapped > alone + 2


def test_train_addon(figures, scenes, tmp_path):
    tuned, shipped = figures("train_addon.py", scenes, tmp_path, 15)
    assert tuned > shipped + 0.05
