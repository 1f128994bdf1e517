import numpy as np
import pytest
from safetensors.numpy import load_file

from rebair_sdk.data.corruptions import matlab_bicubic, to_bytes
from rebair_sdk.data.scenes import as_target
from rebair_sdk.io import Picture, read_picture
from stand_ins import FIXTURES


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_reduction_is_that_of_basicsrs_port_of_imresize(scale):
    io = load_file(FIXTURES / "expected/matlab_resize.safetensors")
    image, due = (io[name][0].transpose(1, 2, 0) for name in ("input", f"x{scale}"))
    np.testing.assert_allclose(matlab_bicubic(image, scale), due, atol=1e-5)


def test_the_reduction_is_matlabs_of_set5(shared):
    sharp = Picture(as_target(read_picture(shared / "data/set5/HR/bird.png").colour, 4, 3))
    due = read_picture(shared / "data/set5/LR_bicubic/X4/birdx4.png").to_array()
    error = to_bytes(matlab_bicubic(sharp.to_array() / 255, 4)).astype(int) - due
    # Set5 was rounded between the two axes too. Pillow's filter is 10 off at the edges.
    assert np.abs(error).max() <= 1
