import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rebair_sdk import RebairError, load_adaptation
from rebair_sdk.data import Degradation
from rebair_sdk.ops import resize
from rebair_sdk.ops.degradations import quantize
from rebair_sdk.testing import photo
from rebair_srtta.classifiers import diagnose
from rebair_srtta.damage import KINDS, Damage, Strengths, second_order

SHARP = photo(380, 500)


def damaged(text):
    return Degradation(text)(SHARP, 2, np.random.default_rng(0))


def test_second_order_noise_has_the_papers_range_and_share_of_grey():
    noise = second_order(torch.full((200, 3, 32, 32), 0.5), {"noise"}, np.random.default_rng(0))
    sigmas = 255 * noise.std((1, 2, 3))
    assert 0.9 < sigmas.min() < 2 < 29 < sigmas.max() < 32
    grey = (noise[:, 0] - noise[:, 2]).abs().amax((1, 2)) < 1.5 / 255
    assert grey.float().mean() == pytest.approx(0.4, abs=0.1)


@given(
    kinds=st.frozensets(st.sampled_from(KINDS), min_size=1),
    shape=st.tuples(
        st.integers(1, 3), st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40)
    ),
)
def test_any_damage_keeps_any_shape_and_gives_8_bits(kinds, shape):
    damage, random = Damage(kinds, Strengths(1, 0.1, 0.05, 1, 0.1)), np.random.default_rng(0)
    images = torch.rand(shape)
    for result in (
        damage.degraded(damage.blurred(images, 2, random), random),
        second_order(images, kinds, random),
    ):
        assert result.shape == shape
        assert torch.equal(result, quantize(result))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("bicubic", set()),
        ("blur:2.5,bicubic", {"blur"}),
        ("noise:10", {"noise"}),
        ("PoissonNoise", {"noise"}),
        ("ImpulseNoise", {"impulse"}),
        ("jpeg:60", {"jpeg"}),
        ("camera:8", {"camera"}),
        ("blur:3,bicubic,noise:8,jpeg:70", {"blur", "noise", "jpeg"}),
    ],
)
def test_the_shipped_classifier_names_the_damage(text, kinds):
    assert diagnose(damaged(text)).kinds == kinds


def test_the_shipped_classifier_measures_the_damage():
    assert diagnose(damaged("noise:20")).strengths[1:3] == pytest.approx([20 / 255] * 2, rel=0.2)
    assert diagnose(damaged("blur:2.5,bicubic")).strengths.blur == pytest.approx(1.25, rel=0.25)
    assert diagnose(damaged("jpeg:50")).strengths.jpeg == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("grain", [0.6, 1.2])
def test_camera_noise_is_measured_as_it_is_simulated(grain):
    made = Damage(frozenset({"camera"}), Strengths(0, 0.05, 0.02, 0, 0, grain, 2))
    found = diagnose(made.degraded(damaged("blur:6,bicubic"), np.random.default_rng(0)))
    assert "camera" in found.kinds
    assert found.strengths.grey_noise == pytest.approx(0.05, rel=0.3)
    assert found.strengths.grey_grain == pytest.approx(grain, rel=0.3)


def test_the_shipped_classifier_tells_defocus_from_a_gaussian():
    assert diagnose(damaged("DefocusBlur")).shapes[1] > 0.5
    assert diagnose(damaged("blur:2.5,bicubic")).shapes[0] > 0.5


@pytest.mark.parametrize("size", [(12, 16), (30, 200), (63, 65)])
def test_a_small_clean_photo_is_clean(size):
    assert not diagnose(resize(photo(2 * size[0], 2 * size[1]), size).clamp(0, 1)).kinds


def test_users_name_the_damage():
    def named(text):
        return str(load_adaptation("srtta", damage=text).diagnose(damaged("noise:20")))

    assert (
        named(" Blur:1.5, jpeg: 40 ,noise:7,impulse:.1")
        == "blur:1.50,noise:7,jpeg:40,impulse:0.100"
    )
    assert named("noise") == named("auto")
    assert named("camera:4.5") == "camera:4.5"
    assert named("clean") == ""
    for text in (
        "fog",
        "noise:x",
        "noise:999",
        "noise:1-5",
        "noise:5@0.5",
        "shake:9",
        "",
        "clean,noise",
        "camera,noise",
    ):
        with pytest.raises(RebairError, match=r"kinds? of|needs a value|single amount"):
            named(text)
