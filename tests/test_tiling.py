import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rebair_sdk.tiling import tiles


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
