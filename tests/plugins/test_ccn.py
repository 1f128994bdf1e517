import pytest
import torch
from torch.nn import functional as F

from helpers import assert_parity
from rebair_ccn import search
from rebair_ccn.matcher import WEIGHTS
from rebair_sdk import RebairError, load_matcher
from rebair_sdk.inference.addon_files import SHIPPED
from rebair_sdk.ops import pixel_grid
from rebair_sdk.testing import check_matcher, photo


@pytest.mark.parametrize("scores_at_once", [1, 10**9])
def test_the_search_finds_what_comparing_all_patches_finds(monkeypatch, scores_at_once):
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", scores_at_once)
    image, reference = (F.normalize(torch.randn(8, *size), dim=0) for size in [(19, 7), (11, 12)])
    patches = [F.normalize(F.unfold(cells[None], 3)[0], dim=0) for cells in (image, reference)]
    best, index = (patches[0].T @ patches[1]).max(1)
    (x, y), scores = search.best_patches(image, reference)
    assert torch.equal((y * 10 + x).flatten(), index)
    torch.testing.assert_close(scores.flatten(), best)


def test_a_stand_in_for_the_published_file_gives_the_authors_matches(parity, device):
    path, io, manifest = parity("ccn")
    matcher = load_matcher("ccn", weights=path).to(device)
    features = {
        "features_input": matcher.for_image(io["input"].to(device)),
        "features_reference": matcher.for_reference(io["reference"].to(device)),
    }
    found, scores = search.best_patches(*(F.normalize(f[0], dim=0) for f in features.values()))
    offset = F.pad(found.cpu() - pixel_grid(found.shape[1:]), (0, 2, 0, 2))
    index = found[None, 1] * found.shape[2] + found[None, 0]
    results = {**features, "match_score": scores[None], "match_index": index, "offset": offset}
    for name, values in results.items():
        assert_parity(values, name, io, manifest)
    check_matcher(matcher, device)


def test_other_weights_are_refused():
    with pytest.raises(RebairError, match="does not hold CCN weights"):
        load_matcher("ccn", weights=SHIPPED / "addon.safetensors")


@pytest.mark.usefixtures("torch_home")
def test_the_papers_matcher_finds_whole_cells(device):
    with pytest.raises(RebairError, match=r"download feature_extraction\.pth"):
        load_matcher("ccn-paper")
    matcher = load_matcher("ccn-paper", weights=WEIGHTS).to(device)
    whole = photo(120, 160).to(device)
    flow = matcher(whole[..., 17:98, 23:120], whole).flow
    assert not (flow % 4).any()
    assert flow.flatten(2).median(2).values.tolist() == [[24, 16]]
    assert matcher(whole[..., :1, :7], whole[..., :5, :2]).flow.shape == (1, 2, 1, 7)
