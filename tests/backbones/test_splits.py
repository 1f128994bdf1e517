import pytest
import torch
from torch import nn

from helpers import PaddedNet, awaken, small_addon
from rebair_sdk import RebairError, wrap
from rebair_sdk.testing import check_backbone, photo


@pytest.mark.parametrize("split", ["image", "last"])
@pytest.mark.parametrize("margin", [0, 3])
def test_a_model_with_padding_and_a_global_skip_meets_the_contract(device, split, margin):
    check_backbone(PaddedNet(margin).to(device), split=split)


@pytest.mark.parametrize("margin", [0, 3])
def test_decoding_is_what_the_model_would_do_with_those_features(margin):
    model, image = PaddedNet(margin), photo(13, 10)
    backbone = wrap(model, split="last").backbone
    features, context = backbone.encode(image)
    change = torch.randn_like(features)

    def add_change(_, inputs):
        changed = inputs[0].clone()
        changed[..., 2 * margin : 2 * margin + 26, 2 * margin : 2 * margin + 20] += change
        return changed

    model.last.register_forward_pre_hook(add_change)
    for _ in range(2):
        assert torch.equal(backbone.decode(features + change, context), model(image))


def test_the_model_runs_once_for_a_restoration():
    model, runs = PaddedNet(), []
    model.body.register_forward_hook(lambda *_: runs.append(1))
    restorer = awaken(wrap(model, split="last", addon=small_addon()))
    runs.clear()
    restorer(photo(16, 16), [photo(40, 40)])
    assert len(runs) == 1


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.small, self.twice, self.unused = (nn.Conv2d(3, 3, 1) for _ in range(3))

    def forward(self, image):
        return self.twice(self.twice(nn.functional.interpolate(self.small(image), scale_factor=2)))


@pytest.mark.parametrize(
    ("layer", "message"),
    [("small", "output's size"), ("twice", "more than once"), ("unused", "does not depend")],
)
def test_a_layer_that_cannot_be_split_at_is_refused(layer, message):
    with pytest.raises(RebairError, match=message):
        wrap(Odd(), split=layer)
