"""Live modules that no plugin knows."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from look_alikes import Around, Windowed
from rebair_sdk import BackboneSpec, RebairError, wrap
from rebair_sdk.testing import check_backbone, photo


@dataclass
class Record:
    picture: torch.Tensor
    loss: None = None


CONTAINERS = {
    "dict": lambda image: {"out": image, "features": image.repeat(1, 4, 1, 1)},
    "tuple": lambda image: (image.mean(), image, None),
    "pyramid": lambda image: [image[..., ::4, ::4], image[..., ::2, ::2], image],
    "with a mask": lambda image: (image, [image[:, :1]]),
    "dataclass": Record,
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_picture_is_taken_from_a_container(name):
    assert torch.equal(wrap(Around(after=CONTAINERS[name]))(photo(9, 11)), photo(9, 11))


def test_a_container_of_two_pictures_needs_a_call():
    model = Around(after=lambda image: (image / 2, image))
    with pytest.raises(RebairError, match=r"tuple with 2 pictures.*BackboneSpec.*call="):
        wrap(model)
    spec = BackboneSpec(model, "Two", call=lambda module, image, size: module(image)[1])
    assert torch.equal(wrap(spec)(photo(9, 11)), photo(9, 11))


@pytest.mark.parametrize("window", [3, 7, 8, 10, 12])
def test_any_usual_multiple_is_found(window):
    model, image = Windowed(window), photo(2 * window, 3 * window)
    restorer = wrap(model, addon=None)
    assert restorer.backbone.spec.size_multiple == window
    assert torch.equal(restorer(image), model(image)["reconstruction"])
    assert restorer(photo(5, 13)).shape == (1, 3, 5, 13)


def test_a_model_in_a_container_can_be_split_at_a_layer():
    check_backbone(Windowed(4), split="mix")


ODD_SIZES = {
    "square": lambda image: (image + image.mT.mT + 0 * image.mT) / 2,
    "pads and does not crop": lambda image: F.pad(
        image, (0, -image.shape[3] % 128, 0, -image.shape[2] % 128)
    ),
    "one size": lambda image: image.reshape(-1, 3, 48, 48).view_as(image) + torch.zeros(48, 48),
}


@pytest.mark.parametrize("size", [(1, 1), (20, 31), (70, 150)])
@pytest.mark.parametrize("name", ODD_SIZES)
def test_other_size_rules_are_met(name, size):
    restorer = wrap(Around(after=ODD_SIZES[name]), addon=None)
    torch.testing.assert_close(restorer(photo(*size)), photo(*size))


@pytest.mark.parametrize(("tileable", "tile"), [(False, "auto"), (False, 16), (True, None)])
def test_a_model_of_one_size_refuses_more_if_it_cannot_be_tiled(tileable, tile):
    spec = BackboneSpec(nn.Identity(), "Face", 1, min_size=64, max_size=64, tileable=tileable)
    restorer = wrap(spec, addon=None, tile=tile)
    assert torch.equal(restorer(photo(64, 40)), photo(64, 40))
    with pytest.raises(RebairError, match="at most 64x64 pixels at once, not 40x65"):
        restorer(photo(65, 40))
