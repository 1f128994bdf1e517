"""The network as a module of tensors, and the work that a call gives a GPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from device_work import DeviceWork
from helpers import needs_cuda, stereo_pair
from rebair_sdk import RebairError, psnr, wrap
from rebair_sdk.io import read_photo
from rebair_sdk.matching import keypoints, planes
from rebair_sdk.ops import resize
from rebair_sdk.ops.homographies import translation
from rebair_sdk.plugin import ReferenceBatch
from rebair_sdk.samples import LEFT, RIGHT

GOLDEN = Path(__file__).parents[1] / "golden" / "network.safetensors"


def fixed_inputs(device="cpu"):
    """Two images, with two references and one. No backbone or placing has a part in them."""
    left, right = read_photo(LEFT), read_photo(RIGHT)
    target = torch.cat([left[..., 160:224, 300:396], left[..., 260:324, 400:496]])
    enlarged = resize(resize(target, (16, 24)), (64, 96))
    restored = 0.8 * enlarged + 0.2 * target
    views = [
        right[..., 140:250, 230:380],
        left[..., 150:220, 310:420],
        right[..., 240:340, 330:470],
    ]
    places = [
        translation(25, 20),
        translation(-8, 9) @ np.diag([1.02, 0.99, 1]),
        translation(20, 20),
    ]
    inputs = (
        restored,
        enlarged,
        torch.tensor([4.0, 4.0]),
        *ReferenceBatch.stack(views, places, [0, 0, 1]),
    )
    return tuple(tensor.to(device) for tensor in inputs)


@pytest.fixture
def restorer(device):
    return wrap("tiny-edsr-x4", precision="fp32", device=device)


def test_the_shipped_weights_give_their_golden_output(restorer, device):
    """Any change to the planes or the arithmetic would spoil the weights, and shows here.

    The file was made when they were trained, without the rule for blurry references.
    """
    for stage in restorer.addon.stages:
        stage.least_sharpness = 0
    inputs, expected = fixed_inputs(device), load_file(GOLDEN)["image"]
    assert (expected - inputs[0].cpu()).abs().mean() > 0.005
    torch.testing.assert_close(restorer.network(*inputs)[0].cpu(), expected, atol=5e-4, rtol=0)


def test_the_network_favours_no_place_in_the_order_of_references(restorer, device):
    """The restorer sorts them, which would hide that."""
    inputs, order = fixed_inputs(device), [2, 1, 0]
    image, usage = restorer.network(*inputs)
    reordered = restorer.network(*inputs[:3], *(one[order] for one in inputs[3:]))
    torch.testing.assert_close(reordered, (image, usage[order]), atol=1e-4, rtol=0)


def test_the_network_is_what_the_restorer_runs(restorer):
    image, _, reference = stereo_pair()
    inputs = restorer.network_inputs(image, [reference])
    assert {tensor.device for tensor in inputs} == {restorer.device}
    result, usage = restorer.network(*inputs)
    # The restorer then only takes away: where a reference ends, or the input disagrees.
    offered, kept = result.cpu() - inputs[0].cpu(), restorer(image, [reference]) - inputs[0].cpu()
    assert (kept.abs() <= offered.abs() + 1e-6).all()
    assert ((kept - offered).abs() < 1e-6).float().mean() > 0.9
    assert usage.shape == (len(inputs[3]), 1, 160, 208)
    with pytest.raises(RebairError, match="at least one reference"):
        restorer.network_inputs(image, [])
    with pytest.raises(RebairError, match="need the backbone"):
        wrap("tiny-edsr-x4", split="features").network(*inputs)
    with pytest.raises(RebairError, match="no network"):
        wrap("tiny-edsr-x4", addon=None).network_inputs(image, [reference])


@torch.no_grad()
def test_the_network_exports(device):
    """test_onnx.py exports in fp32."""
    network = wrap("tiny-edsr-x4", precision="bf16", device=device).network
    inputs = fixed_inputs(device)
    exported = torch.export.export(network, inputs).module()
    # Which image a reference belongs to is data, and not a part of the program.
    others = (inputs[0].flip(0), inputs[1].flip(0), *inputs[2:6], 1 - inputs[6])
    torch.testing.assert_close(exported(*others), network(*others))


@torch.no_grad()
def test_the_network_compiles_as_one_graph(restorer, device):
    """Without generating code, which takes minutes on a CPU. benchmarks/gpu.py does that."""
    compiled, inputs = (
        torch.compile(restorer.network, fullgraph=True, backend="aot_eager"),
        fixed_inputs(device),
    )
    torch.testing.assert_close(compiled(*inputs), restorer.network(*inputs), atol=5e-4, rtol=0)


def test_wrap_compiles_once_for_images_of_one_size(monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile(*a, **k, backend=backend))
    (image, _, reference), options = stereo_pair(), {"quality": "fast", "precision": "fp32"}
    compiled, eager = (wrap("tiny-edsr-x4", compile=flag, **options) for flag in (True, False))
    for arguments in ((image, [reference]), (image.flip(3), [reference.flip(3)[..., 3:, :]])):
        torch.testing.assert_close(compiled(*arguments), eager(*arguments), atol=5e-4, rtol=0)
    assert len(graphs) == 1


def test_a_failure_to_compile_is_explained(monkeypatch):
    def backend(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    compile, (image, _, reference) = torch.compile, stereo_pair()
    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile(*a, **k, backend=backend))
    with pytest.raises(RebairError, match=r"No working C\+\+.*leave out compile"):
        wrap("tiny-edsr-x4", compile=True, quality="fast")(image[..., :16], [reference])


def test_a_call_is_few_torch_calls_few_waits_and_no_opencv(device, monkeypatch):
    restorer, (image, target, reference) = wrap("tiny-edsr-x4", device=device), stereo_pair()
    views = [reference, reference[..., 9:, 20:], reference[..., :-9, :-20], target[..., 5:], target]
    for module in (keypoints, planes):
        monkeypatch.delattr(module, "cv2")

    def work(batch):
        images = torch.cat([image * (1 - n / 10) for n in range(batch)]).to(device)
        lists = [[view.to(device) * (1 - n / 20) for view in views] for n in range(batch)]
        with DeviceWork() as counted:
            restorer(images, lists)
        return counted

    one, four = work(1), work(4)
    assert 0 < one.calls <= 2500
    assert four.calls <= 1.25 * one.calls
    assert 0 < one.waits == four.waits <= 30


@needs_cuda
def test_a_replayed_graph_gives_the_same_result_and_follows_the_weights(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    restorer, (image, target, reference) = wrap("tiny-edsr-x4", device="cuda"), stereo_pair()
    cases = [(image, [reference]), (image.flip(3), [reference.flip(3)])]
    expected = [wrap("tiny-edsr-x4", device="cuda")(*case) for case in cases]
    with torch.autocast("cuda"), torch.inference_mode():
        for _ in range(2):
            restorer(*cases[0])
    for case, result in zip(cases, expected, strict=True):
        with DeviceWork() as counted:
            assert torch.equal(restorer(*case), result)
        assert counted.calls < 600
    for stage in restorer.addon.stages:
        for weight in stage.write_image.parameters():
            weight.data.zero_()
    assert psnr(restorer(*cases[0]), target) == psnr(restorer(image), target)
