import pytest
import torch
from torch.nn import functional as F

from rebair_ccn import search


@pytest.mark.parametrize("scores_at_once", [1, 10**9])
def test_the_search_finds_what_comparing_all_patches_finds(monkeypatch, scores_at_once):
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", scores_at_once)
    image, reference = (F.normalize(torch.randn(8, *size), dim=0) for size in [(19, 7), (11, 12)])
    patches = [F.normalize(F.unfold(cells[None], 3)[0], dim=0) for cells in (image, reference)]
    best, index = (patches[0].T @ patches[1]).max(1)
    (x, y), scores = search.best_patches(image, reference)
    assert torch.equal((y * 10 + x).flatten(), index)
    torch.testing.assert_close(scores.flatten(), best)
