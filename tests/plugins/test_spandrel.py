import pytest
import spandrel
import torch
from spandrel.architectures.DRUNet import DRUNet
from spandrel.architectures.FBCNN import FBCNN
from spandrel.architectures.MixDehazeNet import MixDehazeNet

from rebair_sdk import wrap
from rebair_sdk.testing import check_backbone, photo

SPECIAL_CALLS = {
    "FBCNN": lambda: FBCNN(nc=[8, 16, 32, 512], nb=2),
    "DRUNet": lambda: DRUNet(in_nc=4, out_nc=3, nc=[8, 16, 32, 64], nb=2),
    "MixDehazeNet": lambda: MixDehazeNet(embed_dims=[8, 16, 32, 16, 8], depths=[1] * 5),
}


@pytest.fixture(params=SPECIAL_CALLS)
def descriptor(request):
    return spandrel.MAIN_REGISTRY.load(SPECIAL_CALLS[request.param]().state_dict()).eval()


def test_a_file_a_descriptor_and_a_module_give_spandrels_output(descriptor, tmp_path):
    torch.save(descriptor.model.state_dict(), tmp_path / "model.pth")
    image = photo(21, 45)
    for model in (tmp_path / "model.pth", descriptor, descriptor.model):
        output = wrap(model, precision="fp32", device="cpu")(image)
        assert torch.equal(output.clamp(0, 1), descriptor(image))


def test_the_output_is_not_clamped(descriptor):
    output = wrap(descriptor)(photo(48, 48) * -500)
    assert output.min() < 0 or output.max() > 1


def test_special_calls_meet_the_contract(descriptor):
    check_backbone(descriptor)
