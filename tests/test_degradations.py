import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rebair_sdk import Degradation, RebairError
from rebair_sdk.corruptions import CORRUPTIONS, matlab_bicubic, to_bytes
from rebair_sdk.images import Picture, read_picture
from rebair_sdk.pixels import scaled, size_of
from rebair_sdk.scenes import as_target
from rebair_sdk.testing import photo

PHOTO = photo(40, 40)


def degrade(text, scale=1, seed=0, image=None):
    return Degradation(text)(
        photo(48, 64) if image is None else image, scale, np.random.default_rng(seed)
    )


def test_bicubic_is_pillows():
    expected = Image.fromarray(Picture(photo(48, 64)).to_array()).resize((16, 12), Image.BICUBIC)
    np.testing.assert_array_equal(Picture(degrade("bicubic", 4)).to_array(), expected)


def test_steps_apply_in_order_and_follow_the_seed():
    grey = torch.full((1, 1, 200, 200), 0.5)
    assert degrade("noise:20", 2, image=grey).std() * 255 == pytest.approx(20, rel=0.03)
    assert degrade("noise:20, Bicubic", 2, image=grey).std() * 255 < 10
    assert torch.equal(degrade("blur:1-2,jpeg:20-90"), degrade("blur:1-2,jpeg:20-90"))
    assert not torch.equal(degrade("blur:1-2,jpeg:20-90"), degrade("blur:1-2,jpeg:20-90", seed=1))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "fog:3",
        "noise",
        "noise:x",
        "noise:9-3",
        "jpeg:101",
        "blur:nan",
        "bicubic,GlassBlur",
        "div2k-c,noise:3",
    ],
)
def test_a_bad_degradation_is_refused(text):
    with pytest.raises(RebairError, match="degradation"):
        Degradation(text)


def test_the_real_world_chain_is_the_papers():
    assert torch.equal(degrade("Real world", 4), degrade("noise:20,bicubic,jpeg:30", 4))


def test_the_corruptions_reduce_as_matlab_reduced_set5(shared):
    sharp = Picture(as_target(read_picture(shared / "data/set5/HR/bird.png").colour, 4, 3))
    due = read_picture(shared / "data/set5/LR_bicubic/X4/birdx4.png").to_array()
    error = to_bytes(matlab_bicubic(sharp.to_array() / 255, 4)).astype(int) - due
    # Set5 was rounded between the two axes too. Pillow's filter is 10 off at the edges.
    assert np.abs(error).max() <= 1


@pytest.mark.parametrize("name", [*CORRUPTIONS, "real-world", "div2k-mc"])
@given(
    size=st.tuples(st.integers(9, 40), st.integers(9, 40)),
    scale=st.sampled_from([1, 2, 2.5, 3.14, 4, 6.5]),
    channels=st.sampled_from([1, 3]),
)
def test_any_size_scale_and_colour_gives_an_input_that_enlarges_back(name, size, scale, channels):
    target = as_target(PHOTO[..., : size[0], : size[1]], scale, channels)
    image = degrade(name, scale, image=target)
    assert (image.shape[1], scaled(size_of(image), scale)) == (channels, size_of(target))
    assert torch.equal(image, degrade(name, scale, image=target))


def test_the_strengths_are_those_of_div2k_c():
    def errors(name, level):
        flat = torch.full((1, 3, 96, 96), level)
        return [255 * (degrade(name, 2, seed, flat) - level) for seed in range(60)]

    noise = [error.std() for error in errors("GaussianNoise", 0.4)]
    assert 1.8 < min(noise) < 5 < 22 < max(noise) < 26
    assert 8 < max(error.std() for error in errors("SpeckleNoise", 0.4)) < 10.5
    hit = [(error.abs() > 50).float().mean() for error in errors("impulse-noise", 0.4)]
    assert 0.02 < min(hit) < 0.06 < 0.22 < max(hit) < 0.27
    for blur in ("GaussianBlur", "DefocusBlur", "GlassBlur"):
        assert max(error.abs().max() for error in errors(blur, 0.4)) < 0.01
        assert degrade(blur, 2, 1).diff().std() < 0.9 * degrade("bicubic", 2).diff().std()
