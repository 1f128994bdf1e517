import numpy as np
import pytest
import torch

from rebair_sdk import psnr
from rebair_sdk.matching.keypoints import find_keypoints
from rebair_sdk.matching.planes import main_plane
from rebair_sdk.testing import photo
from rebair_sdk.training.synthesis import another_view


@pytest.mark.parametrize("seed", range(3))
def test_a_synthetic_view_shows_the_same_scene_from_elsewhere_and_follows_the_seed(seed):
    scene, other = photo(160, 200), torch.zeros(1, 3, 9, 9)
    view, again = (another_view(scene, other, np.random.default_rng(seed)) for _ in range(2))
    assert torch.equal(view, again)
    assert psnr(view, scene) < 20  # A shift of two pixels does about as much.
    assert 0.6 < main_plane(find_keypoints(scene), find_keypoints(view)).zoom < 1.6
