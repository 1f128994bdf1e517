import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from rebair_sdk import RebairError, wrap
from rebair_sdk.io import Picture, write_picture

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
HALF = torch.full((1, 1, 12, 16), 0.5)
COLOUR = torch.tensor([0.2, 0.4, 0.6]).view(1, 3, 1, 1).expand(1, 3, 12, 16)
LIGHT = {"linear": True, "storage": np.float32}
# The sRGB curve takes 0.2, 0.4 and 0.6 to 124, 170 and 203 of 255.
CASES = {
    "grey.png": (Picture(COLOUR[:, :1]), "L", [51]),
    "grey-alpha.png": (Picture(COLOUR[:, :1], HALF), "LA", [51, 128]),
    "alpha.png": (Picture(COLOUR, HALF), "RGBA", [51, 102, 153, 128]),
    "deep.tif": (Picture(COLOUR, storage=np.uint16), "RGB", [51, 102, 153]),
    "deep-grey.png": (Picture(COLOUR[:, :1], storage=np.uint16), "L", [51]),
    "linear.exr": (Picture(COLOUR, **LIGHT), "RGB", [124, 170, 203]),
    "bright.exr": (
        Picture(COLOUR * torch.tensor([1, 1, 9]).view(3, 1, 1), **LIGHT),
        "RGB",
        [124, 170, 255],
    ),
    "premultiplied.exr": (
        Picture(COLOUR / 2, HALF, premultiplied=True, **LIGHT),
        "RGBA",
        [124, 170, 203, 128],
    ),
}


@pytest.fixture(scope="module")
def restorer():
    """Its results can be told in advance."""
    return wrap(torch.nn.Upsample(scale_factor=2), addon=None)


def displayed(result):
    return Image.open(io.BytesIO(result._repr_png_()))


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_shown_as_on_a_screen(restorer, name, tmp_path):
    picture, mode, pixel = CASES[name]
    write_picture(picture, tmp_path / name)
    result = restorer.restore(tmp_path / name)
    images = [result.to_pil("input"), result.to_pil("backbone"), result.to_pil(), displayed(result)]
    assert [image.size for image in images] == [(16, 12), *[(32, 24)] * 3]
    for image in images:
        assert image.mode == mode
        assert np.abs(np.atleast_3d(image) - np.array(pixel)).max() <= 1
    assert result.comparison().mode == "RGB"


def test_a_large_result_is_displayed_smaller_and_with_its_profile(restorer):
    result = restorer.restore(Picture(torch.rand(1, 3, 16, 1600), icc_profile=PROFILE))
    assert (result.to_pil().size, displayed(result).size) == ((3200, 32), (1600, 16))
    assert result.to_pil().info["icc_profile"] == displayed(result).info["icc_profile"] == PROFILE


def test_an_unknown_picture_is_refused(restorer):
    with pytest.raises(RebairError, match="input, backbone, result, not 'output'"):
        restorer.restore(COLOUR).to_pil("output")
