import numpy as np
import pytest

from rebair_sdk import psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.ops import resize
from rebair_sdk.testing import check_backbone, photo


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "damage", "least"), [("tiny-denoise", "noise:25", 4), ("tiny-jpeg", "jpeg:10", 1)]
)
def test_a_shipped_model_repairs_colour_and_grey(name, damage, least, channels):
    target = photo(96, 130, channels)
    image = Degradation(damage)(target, 1, np.random.default_rng(0))
    assert psnr(wrap(name)(image), target) > psnr(image, target) + least


@pytest.mark.parametrize("name", ["tiny-denoise", "blind"])
def test_it_meets_the_contract(name, device):
    check_backbone(name, plugin="unet", device=device)


@pytest.mark.parametrize("scale", [0.3, 1, 1.7, 4, 11])
def test_the_default_makes_any_size_and_stays_near_the_photo(scale):
    image = photo(21, 34)
    output = wrap("blind")(image, scale=scale)
    assert output.shape[2:] == (round(21 * scale), round(34 * scale))
    assert psnr(output, resize(image, output.shape[2:]), 0) > 25
