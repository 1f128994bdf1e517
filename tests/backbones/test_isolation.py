import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from spandrel.architectures.DCTLSA import DCTLSA
from spandrel.architectures.SPAN import SPAN
from torch import nn

from helpers import PaddedNet, small_addon
from rebair_sdk import TrainConfig, train, wrap
from rebair_sdk.testing import photo


def snapshot(model):
    """Everything about a module that we could disturb."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return {
        "tensors": [
            (n, t.data_ptr(), t.dtype, t.stride(), t.requires_grad, t.grad) for n, t in tensors
        ],
        "values": [t.detach().numpy().tobytes() for _, t in tensors],
        "layers": [
            (
                m.training,
                len(m._forward_hooks),
                len(m._forward_pre_hooks),
                {k: id(v) for k, v in vars(m).items()},
            )
            for m in model.modules()
        ],
    }


@pytest.fixture(params=["DCTLSA", "SPAN"])
def touchy_model(request):
    """In train mode, one forward pass changes each of these."""
    if request.param == "SPAN":
        return SPAN(num_in_ch=3, num_out_ch=3, feature_channels=16, upscale=4).train()
    return DCTLSA(upscale=4).train()


def test_the_users_module_is_never_changed(touchy_model, scenes, tmp_path):
    twin, before, image = copy.deepcopy(touchy_model).eval(), snapshot(touchy_model), photo(24, 28)
    with torch.no_grad():
        expected = twin(image)

    restorer = wrap(touchy_model, precision="fp32")
    with ThreadPoolExecutor(2) as pool:
        bare = list(pool.map(restorer, [image] * 4))
        refined = list(
            pool.map(lambda one: restorer.restore(one, [photo(80, 80)]).image, [image] * 2)
        )
    train(restorer.train(), scenes, tmp_path, TrainConfig(steps=2, batch_size=2))
    restorer.bfloat16()(image)
    restorer.to("meta")

    assert all(torch.equal(output, expected) for output in bare)
    assert torch.equal(*refined)
    assert snapshot(touchy_model) == before
    with torch.no_grad():
        assert torch.equal(touchy_model.eval()(image), expected)


def test_a_feature_split_leaves_no_hook_or_gradient(scenes, tmp_path):
    model = PaddedNet()
    before = snapshot(model)
    train(
        wrap(model, addon=small_addon(), split="last"),
        scenes,
        tmp_path,
        TrainConfig(steps=2, batch_size=2),
    )
    assert snapshot(model) == before


def test_weights_are_shared_not_copied():
    model = PaddedNet()
    assert wrap(model).backbone.module.last.weight.data_ptr() == model.last.weight.data_ptr()


def test_a_module_that_holds_results_of_a_forward_pass_is_wrapped():
    model = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2).eval()
    model.kept = model(photo(8, 8))
    assert torch.equal(wrap(model)(photo(8, 8)), model.kept)


def test_a_half_precision_module_stays_so():
    model = PaddedNet().half()
    assert wrap(model)(photo(8, 8)).dtype == torch.float32
    assert model.last.weight.dtype == torch.float16


def test_a_model_cannot_overwrite_the_callers_image():
    image = photo(8, 8)
    wrap(nn.Hardtanh(0.9, 1, inplace=True))(image)
    assert torch.equal(image, photo(8, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_no_gradient_reaches_a_scripted_module():
    model = torch.jit.script(nn.Conv2d(3, 3, 1))
    wrap(model).train()(photo(16, 16), [photo(40, 40)]).sum().backward()
    assert model.weight.grad is None
