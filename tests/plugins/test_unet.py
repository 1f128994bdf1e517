import numpy as np
import pytest

from rebair_sdk import psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.testing import check_backbone, photo


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "damage", "least"), [("tiny-denoise", "noise:25", 4), ("tiny-jpeg", "jpeg:10", 1)]
)
def test_a_shipped_model_repairs_colour_and_grey(name, damage, least, channels):
    target = photo(96, 130, channels)
    image = Degradation(damage)(target, 1, np.random.default_rng(0))
    assert psnr(wrap(name)(image), target) > psnr(image, target) + least


def test_it_meets_the_contract(device):
    check_backbone("tiny-denoise", plugin="unet", device=device)
