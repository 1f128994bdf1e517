import numpy as np
import pytest
import torch
from PIL import Image

from helpers import save_image, stereo_pair
from rebair_sdk import RebairError, psnr, wrap
from rebair_sdk.inference.masks import read_mask

SIZE = (40, 52)
MARKED = np.zeros(SIZE, bool)
MARKED[11:25, 17:33] = True


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", precision="fp32")


def on_a_layer(colour, opacity):
    return Image.fromarray(np.dstack([np.full((*SIZE, 3), colour), MARKED * opacity]).astype("u1"))


@pytest.mark.parametrize(
    "mask",
    [
        MARKED,
        MARKED.astype(np.uint8),
        MARKED * 1.0,
        torch.tensor(MARKED),
        torch.tensor(MARKED)[None, None] * 1.0,
        Image.fromarray(MARKED),
        Image.fromarray(np.dstack([MARKED * 255, 0 * MARKED, 0 * MARKED]).astype("u1")),
        Image.fromarray(MARKED).convert("RGBA"),
        on_a_layer(0, 255),
        on_a_layer(255, 80),
    ],
)
def test_masks_as_people_paint_them(mask, tmp_path):
    assert np.array_equal(read_mask(mask, (160, 208))[0, 0], MARKED)
    if isinstance(mask, Image.Image):
        mask.save(tmp_path / "mask.png")
        assert np.array_equal(read_mask(tmp_path / "mask.png", SIZE)[0, 0], MARKED)


@pytest.mark.parametrize("scale", [4, 2.55])
def test_references_stay_out_of_the_mask_and_help_elsewhere(restorer, scale):
    image, _, reference = stereo_pair()
    result = restorer.restore(image, reference, scale, strength=1.5, mask=MARKED)
    change = (result.image - result.backbone_image).abs().amax(1, True)
    inside = torch.nn.functional.adaptive_max_pool2d(
        torch.tensor(MARKED)[None, None] * 1.0, change.shape[2:]
    )
    assert change[inside > 0].max() == 0
    assert change[inside == 0].mean() > 0.003
    assert result.references[0].map[result.added == 0].max() == 0


def test_each_image_of_a_batch_may_have_its_own_mask(restorer):
    image, target, reference = stereo_pair()
    masks = torch.stack([torch.ones(1, *SIZE), torch.zeros(1, *SIZE)])
    bare, helped = restorer(images := image.repeat(2, 1, 1, 1), reference, mask=masks).split(1)
    assert torch.equal(bare, restorer(images)[:1])
    assert psnr(helped, target) > psnr(bare, target) + 1
    with pytest.raises(RebairError, match="2 masks for a batch of 1"):
        restorer(image, reference, mask=masks)


def test_a_mask_that_leaves_nothing_is_named_as_the_cause(restorer, tmp_path):
    image, _, reference = stereo_pair()
    path = save_image(torch.ones(1, 1, *SIZE), tmp_path / "mask.png")
    result = restorer.restore(image, reference, mask=path)
    assert "the mask keeps references out" in result.summary[0]
    with pytest.raises(RebairError, match=r"mask\.png"):
        result.save(path)


def test_a_mask_of_another_shape_is_refused(restorer, tmp_path):
    path = save_image(torch.ones(1, 1, 52, 40), tmp_path / "turned.png")
    with pytest.raises(RebairError, match=r"turned\.png has 40x52 pixels.*52x40"):
        restorer.restore(stereo_pair()[0], mask=path)
