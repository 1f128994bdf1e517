"""Each table's command, for two steps. Tiny random networks stand in for the published ones."""

import json
import runpy
from pathlib import Path

import pytest
import torch

import published
import stand_ins
from rebair_sdk import AddonConfig, TrainConfig
from rebair_sdk.data import datasets
from rebair_sdk.data.scenes import BenchmarkProtocol
from rebair_sdk.refiner.addon import Addon
from small_backbones import MODELS

ROOT = Path(__file__).parents[1]
PAPER = runpy.run_path(ROOT / "benchmarks/paper.py")
KINDS = {
    "liif": "liif/edsr",
    "drct": "drct/x4",
    "swinir-jpeg": "swinir/jpeg",
    "restormer": "restormer/colour",
    "swinir": "swinir/real",
}
NARROW_STAGES = """
[[addon.stages]]
role = "robust"
match_against = "input"
alignment = "post"
channels = [8, 8, 8]
dense_layers = 1

[[addon.stages]]
role = "precise"
match_against = "result"
alignment = "pre"
channels = [8, 8, 8]
dense_layers = 1
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    published.lmr_train(folder / "LMR-train")
    published.lmr_test(folder / "LMR-test")
    published.cufed5(folder / "CUFED5")
    published.wr_sr(folder / "WR-SR")
    for name, file in PAPER["BACKBONES"].items():
        kind = next(kind for start, kind in KINDS.items() if name.startswith(start))
        torch.save(MODELS[kind]().state_dict(), folder / file)
    schedule = (ROOT / "rebair_sdk/configs/paper.toml").read_text().partition("[addon]")[0]
    small = schedule.replace("crop = 160", "crop = 32").replace("batch_size = 4", "batch_size = 1")
    (folder / "run.toml").write_text(small + NARROW_STAGES)
    return ["--data", folder, "--weights", folder, "--config", folder / "run.toml", "--steps", 2]


@pytest.fixture
def _small_canvas(monkeypatch):
    smaller = datasets.LAYOUTS["cufed5"]._replace(
        read=datasets._cufed5(5, BenchmarkProtocol(least_canvas=48))
    )
    monkeypatch.setitem(datasets.LAYOUTS, "cufed5", smaller)


@pytest.mark.usefixtures("alexnet_stand_in", "_small_canvas")
@pytest.mark.parametrize("table", PAPER["TABLES"])
def test_a_table_is_trained_and_printed(table, arguments, capsys):
    runs = arguments[1] / "runs"
    PAPER["main"](list(map(str, [table, *arguments, "-o", runs, "--matchers", "ccn", "flow"])))
    lines, reports = PAPER["TABLES"][table], json.loads((runs / f"table{table}.json").read_text())
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(lines) == 2 + len(reports)
    for line in lines:
        mean = reports[line.label]["mean"]
        assert mean["wrapped"]["lpips"] > 0
        assert line.bare or "2 of 2" in (runs / line.model.name / "README.md").read_text()


@pytest.mark.usefixtures("alexnet_stand_in", "_small_canvas")
def test_the_published_matchers_are_the_default(arguments, torch_home, tmp_path, monkeypatch):
    (torch_home / "hub/rebair").mkdir()
    files = {"ccn": "feature_extraction.pth", "pdcnet_plus": "PDCNet_plus_megadepth.pth.tar"}
    for case, name in files.items():
        stand_ins.save_checkpoint(case, torch_home / "hub/rebair" / name)
    monkeypatch.setitem(PAPER["TABLES"], 5, PAPER["TABLES"][5][:1])
    PAPER["main"](list(map(str, [5, *arguments, "--steps", 1, "-o", tmp_path])))
    saved = json.loads((tmp_path / "swinir-large-features/config.json").read_text())
    assert saved["matchers"] == ["ccn-paper", "pdcnet"]


def test_the_ablations_have_about_the_papers_sizes_and_steps():
    base = TrainConfig.from_toml("paper")
    for line in PAPER["TABLES"][3]:
        config = line.model.config(base)
        if line.model.size == "flat":
            assert [stage.channels for stage in config.addon.stages] == [(128,)]
        else:
            with torch.device("meta"):
                count = sum(weight.numel() for weight in Addon(config.addon, 64).parameters())
            assert count == pytest.approx(12.5e6 if line.model.stage else 24.9e6, rel=0.1)
        assert config.steps == (300_000 if line.model.stage else 750_000)
    small = PAPER["Model"](size="small").config(base)
    assert small.addon.stages == AddonConfig(preset="small").stages
