import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.filters import gaussian

from helpers import assert_parity, parity_case
from rebair_sdk import Degradation, RebairError, load_adaptation, psnr, resize
from rebair_sdk.images import Picture, as_picture
from rebair_sdk.testing import photo
from rebair_srtta import operations
from rebair_srtta.classifiers import WEIGHTS, PublishedClassifier, diagnose
from rebair_srtta.damage import KINDS, Damage, Strengths, second_order

SHARP = photo(380, 500)


def damaged(text):
    return Degradation(text)(SHARP, 2, np.random.default_rng(0))


def test_blur_is_a_gaussian_with_reflected_edges():
    image = photo(30, 41)
    blurred = operations.blur(image, [operations.blur_kernel("gaussian", np.array([2, 0.7]), 0, 8)])
    due = gaussian(image[0].numpy(), (0.7, 2.0), mode="mirror", channel_axis=0)
    np.testing.assert_allclose(blurred[0], due, atol=1e-4)


@pytest.mark.parametrize("quality", [20, 50, 90])
def test_jpeg_is_close_to_the_real_encoders(quality):
    image, file = photo(50, 70), io.BytesIO()
    Image.fromarray(Picture(image).to_array()).save(file, "JPEG", quality=quality)
    real = as_picture(Image.open(file)).colour
    ours = operations.jpeg(image, operations.coarseness(np.array([quality])))
    assert psnr(ours, image) == pytest.approx(psnr(real, image), abs=0.3)
    assert psnr(ours, real) > psnr(real, image) + 3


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
        damage.spoiled(damage.blurred(images, 2, random), random),
        second_order(images, kinds, random),
    ):
        assert result.shape == shape
        assert torch.equal(result, operations.in_8_bits(result))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("bicubic", set()),
        ("blur:2.5,bicubic", {"blur"}),
        ("noise:10", {"noise"}),
        ("PoissonNoise", {"noise"}),
        ("ImpulseNoise", {"impulse"}),
        ("jpeg:60", {"jpeg"}),
        ("blur:3,bicubic,noise:8,jpeg:70", {"blur", "noise", "jpeg"}),
    ],
)
def test_the_shipped_classifier_names_the_damage(text, kinds):
    assert diagnose(damaged(text)).kinds == kinds


def test_the_shipped_classifier_measures_the_damage():
    assert diagnose(damaged("noise:20")).strengths[1:3] == pytest.approx([20 / 255] * 2, rel=0.2)
    assert diagnose(damaged("blur:2.5,bicubic")).strengths.blur == pytest.approx(1.25, rel=0.25)
    assert diagnose(damaged("jpeg:50")).strengths.jpeg == pytest.approx(1, rel=0.3)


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
    assert named("clean") == ""
    for text in ("fog", "noise:x", "noise:999", "", "clean,noise"):
        with pytest.raises(RebairError, match=r"kind of damage|amount of noise"):
            named(text)


def test_a_stand_in_for_the_published_classifier_gives_the_authors_logits(shared, tmp_path):
    path, io, manifest = parity_case(shared, "srtta_classifier", tmp_path)
    classifier = PublishedClassifier(path)
    assert_parity(classifier(io["input"]), "logits", io, manifest)
    assert_parity(classifier(io["input"].flip(1)), "logits_rgb", io, manifest)
    found = load_adaptation("srtta", classifier=path).diagnose(io["input"][:1]).kinds
    assert found == {KINDS[n] for n in range(3) if io["logits"][0, n] > 0}
    with pytest.raises(RebairError, match="not SRTTA's published"):
        load_adaptation("srtta", classifier=WEIGHTS)
