import pickle
import sys

import pytest
import spandrel
import torch
from spandrel.architectures.Compact import Compact
from spandrel.architectures.DnCNN import DnCNN
from spandrel.architectures.DRUNet import DRUNet
from spandrel.architectures.FBCNN import FBCNN
from spandrel.architectures.GFPGAN import GFPGANArch
from spandrel.architectures.MixDehazeNet import MixDehazeNet
from spandrel.architectures.SeemoRe import SeemoRe

from helpers import run
from rebair_sdk import RebairError, describe, wrap
from rebair_sdk.backbones import downloads
from rebair_sdk.testing import check_backbone, photo

SPECIAL_CALLS = {
    "FBCNN": lambda: FBCNN(nc=[8, 16, 32, 512], nb=2),
    "DRUNet": lambda: DRUNet(in_nc=4, out_nc=3, nc=[8, 16, 32, 64], nb=2),
    "DnCNN": lambda: DnCNN(in_nc=3, out_nc=3, nc=8, nb=17, act_mode="R"),
    "FDnCNN": lambda: DnCNN(in_nc=4, out_nc=3, nc=8, nb=17, act_mode="R", mode="FDnCNN"),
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
    output = wrap(descriptor).backbone(photo(48, 48) * -500)
    assert output.min() < 0 or output.max() > 1


def test_special_calls_meet_the_contract(descriptor):
    check_backbone(descriptor)


def test_a_batch_is_one_call_unless_spandrel_adds_a_noise_map(descriptor):
    backbone, batches = wrap(descriptor, addon=None, precision="fp32").backbone, []
    backbone.module.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    images = torch.rand(3, 3, 16, 16)
    output = backbone(images).clamp(0, 1)
    has_noise_map = next(descriptor.model.parameters()).shape[1] == 4
    assert batches == ([1, 1, 1] if has_noise_map else [3])
    torch.testing.assert_close(output, torch.cat([descriptor(one) for one in images.split(1)]))


def test_a_model_that_chooses_its_layers_for_each_image_takes_a_batch():
    model, images = SeemoRe(num_layers=2, embedding_dim=16).eval(), torch.rand(2, 3, 16, 16)
    output = wrap(model, addon=None, precision="fp32")(images)
    torch.testing.assert_close(output, torch.cat([model(one) for one in images.split(1)]))


def test_a_backbone_pickles_with_its_call(descriptor):
    backbone = wrap(descriptor, addon=None, precision="fp32").backbone
    assert torch.equal(pickle.loads(pickle.dumps(backbone))(photo(21, 45)), backbone(photo(21, 45)))


def test_a_face_model_says_what_size_it_takes():
    face = spandrel.ImageModelDescriptor(
        torch.nn.Identity(), {}, GFPGANArch(), "FaceSR", [], False, False, 1, 3, 3
    )
    assert describe(face).max_size == 512
    with pytest.raises(RebairError, match="GFPGAN takes at most 512x512"):
        wrap(face, addon=None)(torch.rand(1, 3, 600, 400))


def test_real_esrgan_is_fetched_by_name_from_its_authors(monkeypatch):
    asked, weights = [], Compact(num_feat=8, num_conv=2).state_dict()
    monkeypatch.setattr(downloads, "fetch_weights", lambda url: asked.append(url) or weights)
    assert wrap("real-esrgan-general-x4", addon=None).backbone.scale == 4
    assert asked == [
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.5.0/realesr-general-x4v3.pth"
    ]


QUIET = """
import warnings, spandrel, torch
from rebair_sdk import RebairError, wrap
with warnings.catch_warnings(record=True, action="always") as said:
    try:
        wrap({"unknown.weight": torch.ones(1)})
    except RebairError:
        print([str(warning.message) for warning in said])
"""


def test_looking_through_the_extra_architectures_gives_no_warning():
    assert run(sys.executable, "-c", QUIET) == "[]\n"
