"""Linear filters stand in for models, so that the best share is known."""

import numpy as np
import pytest

from rebair_sdk.ops import WIDE, blur
from rebair_sdk.testing import photo
from rebair_srtta.damage import Damage, Strengths
from rebair_srtta.evidence import removes_camera_noise, share_borne_out
from rebair_srtta.method import Observation

CLEAN = photo(160, 160)


def same(image):
    return image


def smooth(image):
    return blur(image, WIDE)


def observed(kind, sigma):
    damage = Damage(frozenset({kind}), Strengths(0, sigma, sigma, 1, 0, 0.7, 0.7))
    random = np.random.default_rng(0)
    return Observation(damage.degraded(CLEAN, random), [], damage, random)


def test_a_model_that_removes_camera_noise_is_told_from_one_that_hardly_does():
    observation = observed("camera", 0.1)
    assert removes_camera_noise(smooth, observation)
    assert not removes_camera_noise(lambda image: image.lerp(smooth(image), 0.1), observation)


@pytest.mark.parametrize("sigma", [0.09, 0.15])
def test_a_little_less_than_the_best_share_is_kept_for_camera_noise(sigma):
    observation = observed("camera", sigma)
    change = smooth(observation.image) - observation.image
    best = float((change * (CLEAN - observation.image)).sum() / change.square().sum())
    assert 0.5 * best < share_borne_out(same, smooth, observation) < best


@pytest.mark.parametrize("kind", ["noise", "camera"])
def test_an_update_that_costs_more_detail_than_it_removes_noise_is_refused(kind):
    assert share_borne_out(same, smooth, observed(kind, 0.01)) == 0
    assert share_borne_out(same, smooth, observed(kind, 0.2)) > 0.7


def test_sharpening_stops_short():
    share = share_borne_out(same, lambda x: 2 * x - smooth(x), observed("blur", 0))
    assert 0.5 < share < 1


@pytest.mark.parametrize("kind", ["jpeg", "camera"])
def test_an_update_that_undoes_the_backbones_work_is_refused(kind):
    assert share_borne_out(smooth, same, observed(kind, 0.1)) == 0


@pytest.mark.parametrize("kind", ["noise", "camera"])
def test_an_update_that_changes_nothing_is_refused(kind):
    assert share_borne_out(same, same, observed(kind, 0.1)) == 0
