import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
import torch

import rebair_sdk
from helpers import save_image, small_addon, stereo_pair
from rebair_sdk import (
    AddonConfig,
    Match,
    Matcher,
    Offer,
    RebairError,
    hookimpl,
    psnr,
    using_plugin,
    wrap,
)
from rebair_sdk.cli import main
from rebair_sdk.inference import onnx_export
from rebair_sdk.io import read_photo
from rebair_sdk.ops import pixel_grid, project, resize, size_of
from rebair_sdk.samples import LEFT

EXAMPLE = Path(__file__).parents[2] / "examples/restore_with_onnx.py"
MODEL = torch.nn.Upsample(scale_factor=4, mode="bicubic")


class Placed(Matcher):
    """Takes the homography as it is."""

    role, capturable = "robust", True

    def match_batch(self, pairs):
        grid = pixel_grid(size_of(pairs.images))
        flow = project(pairs.references.homographies, grid) - grid
        return Match(flow, torch.ones_like(flow[:, :1]))


@pytest.fixture
def restorer():
    """Export is slow, so this is the shipped first stage with one round, and the least matcher.

    benchmarks/onnx_export.py checks the whole shipped network.
    """
    shipped, offers = wrap(MODEL).addon, hookimpl(lambda: [Offer("placed", "", Placed)])
    config = AddonConfig(stages=[shipped.config.stages[0].model_copy(update={"rounds": 1})])
    with using_plugin(SimpleNamespace(rebair_matchers=offers), "placed"):
        small = wrap("tiny-edsr-x4", addon=config, split="image", matchers="placed", device="cpu")
        small.addon.stages[0].load_state_dict(shipped.stages[0].state_dict())
        yield small


def test_an_export_agrees_with_torch_and_the_example_runs_it(restorer, tmp_path, monkeypatch):
    """One test, since each worker would export again for a shared fixture."""
    monkeypatch.chdir(tmp_path)
    image, target, _ = stereo_pair()
    reference = read_photo(LEFT)[..., 120:330, 250:520]
    restorer.save_addon("small.safetensors")
    arguments = "-o a.onnx --size 136x120 --addon small.safetensors"
    with pytest.raises(SystemExit, match="0"):
        main(["export", *arguments.split()])
    for folder in (rebair_sdk.__path__[0], torch.__path__[0]):
        assert folder.encode() not in Path("a.onnx").read_bytes()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, part = onnxruntime.InferenceSession("a.onnx", options), target[..., :120, :136]
    for references in ([reference], [reference, target[..., 5:, 9:], reference[..., :150]]):
        inputs = restorer.network_inputs(image[..., :30, :34], references)
        arrays = {n: x.numpy() for n, x in zip(onnx_export.INPUTS, inputs, strict=False)}
        result, usage = map(torch.from_numpy, session.run(None, arrays))
        due, due_usage = (tensor.detach() for tensor in restorer.network(*inputs, precision="fp32"))
        assert psnr(due, part) > psnr(inputs[0], part) + 0.3
        assert abs(psnr(result, part) - psnr(due, part)) < 0.02
        assert (result - due).abs().mean() < 1e-4
        assert (usage - due_usage).abs().mean() < 1e-3

    save_image(image, "small.png"), save_image(reference, "sharp.png")
    monkeypatch.setattr(sys, "argv", ["", "a.onnx", "small.png", "out.png", "sharp.png"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    runpy.run_path(EXAMPLE)
    assert psnr(read_photo("out.png"), target) > psnr(resize(image, (160, 208)), target) + 0.5


def test_an_export_that_disagrees_with_torch_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_exported", lambda *_: b"new")
    monkeypatch.setattr(onnx_export, "_run", lambda _, inputs: inputs[0])
    (path := tmp_path / "a.onnx").write_bytes(b"old")
    with pytest.raises(RebairError, match="differs from torch"):
        wrap(MODEL, quality="fast").export_onnx(path, (64, 64))
    assert path.read_bytes() == b"old"


def test_what_cannot_be_exported_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    Path("old.onnx").touch()
    shipped, on_features = wrap(MODEL), wrap("tiny-edsr-x4", split="features")
    for restorer, arguments, message in [
        (shipped, ["a.safetensors"], r"must end in \.onnx"),
        (shipped, ["old.onnx", None, False], "exists already"),
        (shipped, ["a.onnx", (64, 10**6)], "32 to 2048 pixels"),
        (on_features, ["a.onnx"], "feature paths"),
        (wrap(MODEL, addon=small_addon(), matchers=["coarse", None]), ["a.onnx"], "align for"),
        (shipped, ["a.onnx"], r'pip install "rebair-sdk\[onnx\]"'),
    ]:
        with pytest.raises(RebairError, match=message):
            restorer.export_onnx(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["old.onnx"]
