"""The GPUs here are simulated. That shows what we choose and call, not that a real one runs it."""

import types

import pytest
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from helpers import needs_cuda, small_addon, stereo_pair
from rebair_sdk import RebairError, RebairWarning, wrap
from rebair_sdk.inference import pipeline
from rebair_sdk.ops import resize, sample, warping
from rebair_sdk.utils.devices import checked_device, default_device
from small_backbones import MODELS

NO_KERNEL = {F.conv2d: "CUDA error: no kernel image is available for execution on the device"}
NO_BICUBIC = {F.grid_sample: "MPS: Unsupported Bicubic interpolation"}


class Gpus(TorchFunctionMode):
    """The CPU plays each device, and fails at the functions that are listed for it."""

    def __init__(self, monkeypatch, faults, current=0):
        self._faults, self._device = faults, None
        cards = sum(name.startswith("cuda") for name in faults)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in faults)

    def __torch_function__(self, function, kinds, arguments=(), options=None):
        options = dict(options or {})
        if "device" in options:
            self._device = str(options.pop("device"))
        if function is torch.empty:
            return types.SimpleNamespace(device=torch.device(self._device))
        if message := self._faults.get(self._device, {}).get(function):
            raise RuntimeError(message)
        return function(*arguments, **options)


@pytest.mark.filterwarnings("error::rebair_sdk.RebairWarning")
@pytest.mark.parametrize(
    ("names", "current", "chosen"),
    [([], 0, "cpu"), (["mps"], 0, "mps"), (["cuda:0", "cuda:1"], 1, "cuda:1")],
)
def test_auto_takes_a_gpu_that_works(monkeypatch, names, current, chosen):
    state = torch.get_rng_state()
    with Gpus(monkeypatch, {name: {} for name in names}, current):
        assert default_device() == torch.device(chosen)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("faults", "chosen", "cause"),
    [
        ({"cuda:0": NO_KERNEL}, "cpu", "'cuda:0'.*no kernel image"),
        ({"cuda:0": NO_KERNEL, "cuda:1": {}}, "cuda:1", "'cuda:0'.*no kernel image"),
        ({"cuda:0": {Tensor.cpu: "CUDA error: launch failure"}}, "cpu", "launch failure"),
        ({"mps": NO_BICUBIC}, "cpu", "'mps'.*Bicubic"),
    ],
)
def test_a_gpu_whose_kernels_fail_is_passed_over_or_refused(monkeypatch, faults, chosen, cause):
    with Gpus(monkeypatch, faults):
        with pytest.warns(RebairWarning, match=cause):
            assert default_device() == torch.device(chosen)
        with pytest.raises(RebairError, match=cause):
            checked_device(next(iter(faults)))


@needs_cuda
def test_auto_takes_a_real_card():
    assert default_device().type == "cuda"


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(1, 1), (7, 12)])
def test_the_border_repeats_without_torchs_border_padding(monkeypatch, mode, size):
    source, points = torch.rand(2, 3, *size), 30 * torch.rand(2, 2, 40, 40) - 9
    points[0, :, 0, :2] = torch.tensor([-1e9, 1e9])
    expected = sample(source, points.clamp(-50, 50), mode)
    monkeypatch.setattr(warping, "_WITHOUT_BORDER_PADDING", ("cpu",))
    with LikeMps():
        torch.testing.assert_close(sample(source, points, mode), expected)


class LikeMps(TorchFunctionMode):
    """Refuses what MPS does. A tensor is taken to go to the device if a call names that."""

    def __torch_function__(self, function, kinds, arguments=(), options=None):
        result = function(*arguments, **(options := options or {}))
        given = [*arguments, *options.values()]
        if function is F.grid_sample:
            assert "border" not in [one for one in given if isinstance(one, str)]
        if isinstance(result, Tensor) and any(isinstance(one, torch.device) for one in given):
            assert result.dtype != torch.float64, function
        return result


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("tiny-edsr-x4", {"tile": 32}),
        ("tiny-edsr-x2", {"addon": small_addon("post", "pre"), "matchers": ("ccn", "flow")}),
        ("liif/edsr", {"quality": "fast"}),
    ],
)
def test_restoring_makes_no_call_that_mps_lacks(monkeypatch, model, options):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    restorer = wrap(MODELS[model]() if "/" in model else model, device="cpu", **options)
    image, _, reference = stereo_pair()
    arguments = image[..., :24, :].double(), [resize(reference, (150, 200)).double()], 2.5
    expected = restorer(*arguments)
    monkeypatch.setattr(warping, "_WITHOUT_BORDER_PADDING", ("cpu",))
    with LikeMps():
        assert (restorer(*arguments) - expected).abs().mean() < 1e-3
