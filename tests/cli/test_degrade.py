import json

import pytest
import torch

from helpers import save_image
from rebair_sdk.io import Picture, read_picture, write_picture
from rebair_sdk.testing import photo


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ((), (12, 16)),
        (("--scale", 2.5), (20, 26)),
        (("--degradation", "noise:25"), (50, 65)),
        (("--degradation", "real-world"), (12, 16)),
        (("--degradation", "GlassBlur", "--scale", 2), (25, 32)),
    ],
)
def test_the_size_follows_the_degradation_and_alpha_is_kept(rebair, tmp_path, options, size):
    write_picture(Picture(photo(50, 65), photo(50, 65, 1)), tmp_path / "a.png")
    assert rebair("degrade", tmp_path / "a.png", "-o", tmp_path / "b.png", *options)[0] == 0
    picture = read_picture(tmp_path / "b.png")
    assert picture.colour.shape[2:] == picture.alpha.shape[2:] == size


def test_a_suite_is_written_as_published_and_scores_as_in_eval(rebair, tmp_path):
    for name in "ab":
        save_image(photo(41, 50), tmp_path / f"sharp/{name}.png")
    suite = "--degradation", "div2k-c"
    assert (
        rebair("degrade", tmp_path / "sharp", "-o", tmp_path / "set", *suite, "--scale", 2)[0] == 0
    )
    a, b = (read_picture(tmp_path / f"set/corruptions/ImpulseNoise/X2/{n}.png") for n in "ab")
    assert not torch.equal(a.colour, b.colour)

    def table(*arguments):
        report = json.loads(rebair("eval", *arguments, "--backbone", "tiny-edsr-x2", "--json")[1])
        return [(row["name"], row["backbone"]) for row in report["domains"]]

    assert len(published := table(tmp_path / "set")) == 8
    assert published == table(tmp_path / "sharp", *suite)
    assert "corruptions/GaussianBlur/X4" in rebair("eval", tmp_path / "set")[2]


def test_nothing_is_overwritten_and_a_bad_photo_is_skipped(rebair, tmp_path):
    save_image(photo(2, 2), tmp_path / "in/a.png")
    save_image(photo(20, 20), tmp_path / "in/b.png")
    assert (
        "is an input" in rebair("degrade", tmp_path / "in", "-o", tmp_path / "in", "--overwrite")[2]
    )
    status, _, errors = rebair("degrade", tmp_path / "in", "-o", tmp_path / "out")
    assert (status, "a.png is too small" in errors) == (1, True)
    assert "b.png exists already" in rebair("degrade", tmp_path / "in", "-o", tmp_path / "out")[2]
