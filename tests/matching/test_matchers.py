import numpy as np
import pytest
import torch

from rebair_sdk import RebairError, Region, load_matcher, registry
from rebair_sdk.matching.keypoints import find_keypoints, pair_up
from rebair_sdk.matching.planes import fit_planes
from rebair_sdk.ops import pixel_grid, project, sample
from rebair_sdk.ops.homographies import translation
from rebair_sdk.testing import check_matcher, photo

# These need weights that are not shipped, and stand-ins match nothing. Their own tests cover them.
PUBLISHED = {"pdcnet", "pdcnet-homography", "ccn-paper"}
MATCHERS = [name for name in registry.offers("rebair_matchers") if name not in PUBLISHED]


@pytest.mark.parametrize("name", MATCHERS)
def test_every_matcher_meets_the_contract(device, name):
    check_matcher(name, device)


def turned_view(angle, zoom):
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    points = project(translation(250, 190) @ turn @ translation(-80, -64), pixel_grid((128, 160)))
    return sample(photo(380, 500), points), points


@pytest.mark.parametrize("name", MATCHERS)
@pytest.mark.parametrize("scale", [1, 3, 4, 8])
def test_a_turned_and_zoomed_view_is_matched(name, scale):
    image, points = turned_view(2.0, 1.2)
    error = (load_matcher(name)(image, photo(380, 500), scale=scale).points() - points).norm(dim=1)
    assert error.median() < 0.1 * max(scale, 3)


@pytest.mark.parametrize("name", MATCHERS)
def test_confidence_tells_a_match_from_a_stranger(name):
    whole, matcher = photo(380, 500), load_matcher(name)
    image, references = (
        whole[..., 8:108, 8:128],
        torch.cat([whole[..., :130, :150], whole[..., 250:, 350:]]),
    )
    true, unrelated = matcher(image.expand(2, -1, -1, -1), references).confidence.mean((1, 2, 3))
    assert true > 0.8 > 0.4 > unrelated


def test_keypoints_give_the_zoom_or_nothing():
    reference = find_keypoints(photo(380, 500))
    assert main_plane(find_keypoints(turned_view(0.5, 1.5)[0]), reference).zoom == pytest.approx(
        1.5, rel=0.03
    )
    for unrelated in (torch.rand(1, 3, 200, 200), torch.zeros(1, 3, 50, 50), photo(1, 1)):
        assert main_plane(find_keypoints(unrelated), reference) is None


def test_bad_requests_are_explained():
    with pytest.raises(RebairError, match="not a part"):
        load_matcher("flow")(photo(20, 20), photo(20, 20), region=Region(10, 10, 30, 15))
    with pytest.raises(RebairError, match=r"Wrong options.*colour"):
        load_matcher("flow", colour="red")


def main_plane(image, reference):
    planes = fit_planes(pair_up(image, reference), 2 * image.precision)
    return next((location for location, _ in planes), None)
