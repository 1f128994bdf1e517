import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rebair_sdk.ops import resize
from rebair_sdk.ops.tiling import Region, add_blended, resized_part, tiles


@settings(max_examples=100)
@given(
    size=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    side=st.integers(16, 200),
    halo=st.integers(0, 40),
    multiple=st.integers(1, 24),
)
def test_cores_cover_each_pixel_once_inside_their_halo(size, side, halo, multiple):
    covered = torch.zeros(size)
    for core, tile in tiles(size, side, halo, multiple):
        core.of(covered).add_(1)
        assert not any(start % multiple for start in (*core[:2], *tile[:2]))
        assert tile.top <= max(core.top - halo, 0)
        assert tile.right >= min(core.right + halo, size[1])
    assert (covered == 1).all()


sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


@settings(max_examples=50)
@given(size=sizes, side=st.integers(16, 200), feather=st.integers(1, 24))
def test_the_fades_add_up_to_one(size, side, feather):
    total = torch.zeros(size)
    for tile in tiles(size, side, 24, 8):
        add_blended(total, torch.ones(tile.region.size), tile, feather)
    torch.testing.assert_close(total, torch.ones(size))


@settings(max_examples=50)
@given(old=sizes, new=sizes)
def test_a_resized_part_is_that_part_of_the_resized_whole(old, new):
    image, part = torch.rand(1, 3, *old), Region(new[0] // 3, new[1] // 2, *new)
    expected = part.of(resize(image, new))
    torch.testing.assert_close(resized_part(image, new, part), expected, atol=1e-4, rtol=0)
