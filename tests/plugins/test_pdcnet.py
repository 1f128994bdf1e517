"""Stand-in weights prove the arithmetic. They match nothing, so geometry is tested without them."""

import sys
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import assert_parity
from rebair_ccn.matcher import WEIGHTS as OTHER_WEIGHTS
from rebair_pdcnet.gocor import local_correlation
from rebair_pdcnet.matcher import PdcNetMatcher
from rebair_pdcnet.network import PdcNet
from rebair_sdk import RebairError, load_matcher, wrap
from rebair_sdk.ops import pixel_grid, project, sample
from rebair_sdk.testing import check_matcher, photo


def test_a_stand_in_for_pdcnet_plus_gives_the_authors_flow(parity, device):
    path, io, manifest = parity("pdcnet_plus")
    matcher, on = (
        load_matcher("pdcnet", weights=path).to(device),
        {k: v.to(device) for k, v in io.items()},
    )
    network, target = matcher.network, matcher.prepare_image(on["input"], 1)
    flow, confidence = network(target, network.features(on["reference"], target.size))
    filters = network.local_corr(on["gocor_local_target"][0])
    results = {
        "gocor_global_output": network.corr["corr_module"](
            on["gocor_global_target"][0], on["gocor_global_source"][0]
        )[None],
        "gocor_local_output": local_correlation(filters[None], on["gocor_local_source"][0]),
        "flow": flow,
        "confidence": confidence,
    }
    for name, values in results.items():
        assert_parity(values, name, io, manifest)
    match = matcher(on["input"], on["reference"])
    assert_parity(match.flow, "flow", io, manifest)
    torch.testing.assert_close(match.confidence, confidence * (match.confidence > 0))


def test_pickled_trainer_objects_are_skipped_without_running(tmp_path, monkeypatch):
    class Settings:
        __module__, __qualname__ = "admin.settings", "Settings"

        def __setstate__(self, state):
            raise AssertionError("the trainer's code ran")

    for name in ("admin", "admin.settings"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(Settings=Settings))
    settings, weights = Settings(), PdcNet().state_dict()
    settings.batch_size = 8
    path = tmp_path / "hub/rebair/PDCNet_plus_megadepth.pth.tar"
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(RebairError, match=f"non-commercial.*https://.*{path.name}"):
        load_matcher("pdcnet")
    path.parent.mkdir(parents=True)
    torch.save({"state_dict": weights, "settings": settings}, path)
    restorer = wrap("tiny-edsr-x4", matchers=["pdcnet"], device="cpu")
    torch.testing.assert_close(restorer.matchers[1].network.state_dict(), weights)
    assert restorer(photo(7, 9), [photo(300, 40)]).isfinite().all()


def test_other_weights_and_modes_are_refused():
    with pytest.raises(RebairError, match=r"does not hold PDCNet\+ weights"):
        load_matcher("pdcnet", weights=OTHER_WEIGHTS)
    with pytest.raises(RebairError, match="direct or homography"):
        PdcNetMatcher(nn.Identity(), "H")


class WorkingNetwork(nn.Module):
    """Plays the network's part with a matcher that needs no weights."""

    def __init__(self):
        super().__init__()
        self.sources = []

    def features(self, image, size):
        return F.interpolate(image, size, mode="bicubic")

    def forward(self, target, source):
        self.sources.append(source)
        return load_matcher("flow")(target.features, source)


@pytest.mark.parametrize("mode", ["direct", "homography"])
def test_each_mode_meets_the_contract_given_a_working_network(mode):
    check_matcher(PdcNetMatcher(WorkingNetwork(), mode))


def test_the_second_pass_sees_the_reference_laid_over_the_image():
    homography = np.array([[0.9, -0.3, 70], [0.3, 0.9, 20], [0.0003, 0, 1]])
    reference, points = photo(230, 260), project(homography, pixel_grid((140, 170)))
    image, network = sample(reference, points), WorkingNetwork()
    match = PdcNetMatcher(network, "homography")(image, reference)
    first, second = ((source - image).abs().mean() for source in network.sources)
    assert second < 0.02 < 0.1 < first
    assert (match.points() - points).norm(dim=1).median() < 0.1
