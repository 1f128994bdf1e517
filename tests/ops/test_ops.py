import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from rebair_sdk import Region, ops
from rebair_sdk.matching.ransac import fit_homographies
from rebair_sdk.ops import resize
from rebair_sdk.ops.homographies import map_points
from rebair_sdk.ops.tiling import add_blended, equal_tiles
from rebair_sdk.ops.warping import sample_lanczos


@pytest.mark.parametrize("channels", [1, 2000])
def test_blur_is_a_binomial_filter_in_float32_whatever_the_autocast(device, channels):
    planes = torch.rand(2, channels, 9, 14, device=device)
    expected = F.avg_pool2d(F.avg_pool2d(F.pad(planes, (1,) * 4, "replicate"), 2, 1), 2, 1)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(ops.blur(planes), expected)


@pytest.mark.parametrize("factor", [2, 4])
def test_downsampling_is_bicubic_away_from_the_border(factor):
    planes, inner = torch.rand(2, 3, 40, 48), Region(2, 2, 8, 10)
    expected = resize(planes, (40 // factor, 48 // factor))
    torch.testing.assert_close(inner.of(ops.downsample(planes, factor)), inner.of(expected))


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_folding_is_a_pixel_unshuffle_and_unfolding_undoes_it(factor):
    planes = torch.rand(2, 3, 8, 12)
    folded = ops.fold(planes.split([1, 2], 1), factor)
    assert torch.equal(folded, F.pixel_unshuffle(planes, factor))
    assert torch.equal(ops.unfold(folded, factor), planes)


def test_lanczos_sampling_is_opencvs():
    source, points = torch.rand(2, 3, 20, 30), torch.randint(0, 19 * 32, (2, 2, 9, 7)) / 32
    for one, where, ours in zip(source, points, sample_lanczos(source, points), strict=True):
        one, where = (t.permute(1, 2, 0).contiguous().numpy() for t in (one, where))
        theirs = cv2.remap(one, where, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
        np.testing.assert_allclose(ours.permute(1, 2, 0), theirs, atol=1e-5)


@given(seed=st.integers(0, 1000), counts=st.lists(st.integers(60, 600), min_size=1, max_size=3))
def test_homographies_are_found_among_as_many_false_matches(seed, counts):
    random, problems, truths = np.random.default_rng(seed), [], []
    for count in counts:
        truth = np.eye(3) + random.normal(0, [[0.08, 0.08, 20]] * 2 + [[2e-4, 2e-4, 0]])
        points = random.uniform(0, 256, (count, 2))
        matches = map_points(truth, points) + random.normal(0, 0.5, (count, 2))
        false = random.random(count) < 0.5
        matches[false] = random.uniform(0, 256, (false.sum(), 2))
        problems.append((points, matches))
        truths.append(map_points(truth, points))
    for fit, (points, _), truth in zip(
        fit_homographies(problems, 8), problems, truths, strict=True
    ):
        assert np.median(np.abs(map_points(fit, points) - truth)) < 1


def test_matches_that_fix_nothing_give_a_finite_fit():
    points = np.full((20, 2), 7.0)
    assert np.isfinite(fit_homographies([(points, points)], 8)).all()


@given(size=st.tuples(st.integers(1, 900), st.integers(1, 900)), side=st.integers(96, 400))
def test_equal_tiles_stack_lie_on_one_grid_and_blend_to_one(size, side):
    found, total = equal_tiles(size, side, 48, 16), torch.zeros(size)
    assert len({tile.region.size for tile in found}) == 1
    for tile in found:
        assert tile.region.top % 16 == tile.region.left % 16 == 0
        add_blended(total, torch.ones(tile.region.size), tile, 24)
    torch.testing.assert_close(total, torch.ones(size))
