import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.filters import gaussian

from device_work import DeviceWork
from rebair_sdk import RebairError, psnr
from rebair_sdk.data import Degradation
from rebair_sdk.data.corruptions import CORRUPTIONS
from rebair_sdk.data.scenes import as_target
from rebair_sdk.io import Picture
from rebair_sdk.ops import BatchRandom
from rebair_sdk.ops.degradations import blur_kernel, convolve
from rebair_sdk.ops.sizes import scaled, size_of
from rebair_sdk.testing import photo

PHOTO = photo(40, 40)
STEPS = [
    *("resize", "blur:1-3", "defocus:2-4", "shake:5-20", "enlarged:2-4", "sharpen:1-2"),
    *("noise:5-9", "camera:5-9", "impulse:0.1", "jpeg:30-60", "noise:9@0.5,jpeg:50@0.5"),
]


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
        "bicubic@0.5",
        "bicubic:2",
        "noise:5@2",
        "noise:5@",
        "resize,bicubic",
    ],
)
def test_a_bad_degradation_is_refused(text):
    with pytest.raises(RebairError, match="degradation"):
        Degradation(text)


def test_the_real_world_chain_is_the_papers():
    assert torch.equal(degrade("Real world", 4), degrade("noise:20,bicubic,jpeg:30", 4))


@pytest.mark.parametrize("name", [*CORRUPTIONS, "real-world", "div2k-mc", *STEPS])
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


def batched(text, images, seeds, scale=1):
    random = BatchRandom([np.random.default_rng(seed) for seed in seeds], images.device)
    return Degradation(text)(images, scale, random, exact=False)


@pytest.mark.parametrize("text", STEPS)
def test_a_batch_is_degraded_as_its_images_are_alone_and_with_no_wait(text, device):
    images = torch.cat([photo(48, 64), photo(48, 64).flip(2), photo(48, 64).flip(3)]).to(device)
    with DeviceWork() as work, torch.autocast(device, torch.bfloat16):
        together = batched(text, images, range(3), 2)
    alone = torch.cat([batched(text, images[n, None], [n], 2) for n in range(3)])
    assert work.waits == 0
    assert (together - alone).abs().mean() < 1e-5
    assert not torch.equal(together, batched("bicubic", images, range(3), 2))


def test_a_step_is_taken_with_its_probability():
    noisy = batched("noise:20@0.3", torch.zeros(400, 1, 4, 4), range(400)).flatten(1).any(1)
    assert noisy.float().mean() == pytest.approx(0.3, abs=0.06)


def test_blur_is_a_gaussian_with_reflected_edges():
    image = photo(30, 41)
    blurred = convolve(image, [blur_kernel("gaussian", np.array([2, 0.7]), 0, 8)])
    due = gaussian(image[0].numpy(), (0.7, 2.0), mode="mirror", channel_axis=0)
    np.testing.assert_allclose(blurred[0], due, atol=1e-4)


@pytest.mark.parametrize(("text", "length"), [("shake:21", 21), ("defocus:6", 12)])
def test_a_point_spreads_as_far_as_is_asked_and_stays_in_place(text, length):
    point = torch.zeros(1, 1, 41, 41)
    point[..., 19:22, 19:22] = 1
    for seed in range(5):
        spread = degrade(text, seed=seed, image=point)[0, 0]
        places = spread.nonzero().float()
        assert torch.cdist(places, places).max() == pytest.approx(length + 3, abs=2.5)
        centre = (places * spread[spread > 0][:, None]).sum(0) / spread.sum()
        assert centre.tolist() == pytest.approx([20, 20], abs=0.3)


@pytest.mark.parametrize("quality", [20, 50, 90])
def test_the_exact_jpeg_is_pillows_and_the_batched_one_is_close(quality):
    image, file = photo(50, 70), io.BytesIO()
    Image.fromarray(Picture(image).to_array()).save(file, "JPEG", quality=quality)
    real, ours = degrade(f"jpeg:{quality}", image=image), batched(f"jpeg:{quality}", image, [0])
    np.testing.assert_array_equal(Picture(real).to_array(), Image.open(file))
    assert psnr(ours, image) == pytest.approx(psnr(real, image), abs=0.2)
    assert psnr(ours, real) > psnr(real, image) + 5


def test_the_batched_reduction_is_close_to_pillows():
    assert (
        psnr(
            batched("bicubic", photo(96, 128), [0], 4), degrade("bicubic", 4, image=photo(96, 128))
        )
        > 50
    )


def test_camera_noise_has_its_strength_and_is_smeared_over_neighbours():
    noise = 255 * (degrade("camera:10", image=torch.full((1, 1, 200, 200), 0.5)) - 0.5)
    assert noise.std() == pytest.approx(10, rel=0.05)
    assert (noise[..., 1:] * noise[..., :-1]).mean() > 0.1 * noise.var()


def test_an_enlarged_input_keeps_its_size_and_loses_its_finest_detail():
    image = degrade("enlarged:4")
    assert size_of(image) == (48, 64)
    assert image.diff(n=2).std() < 0.2 * photo(48, 64).diff(n=2).std()
