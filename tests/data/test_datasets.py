import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import published
from helpers import save_image
from rebair_sdk import RebairError, TrainConfig, evaluate, ops, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.datasets import LAYOUTS, read_scenes
from rebair_sdk.evaluation.cases import make_case
from rebair_sdk.io import Picture
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.training.batches import make_batch
from rebair_sdk.training.dataset import Pool
from rebair_sdk.training.tasks import load_tasks

TABLE = "meta_info_MegaDepth_v3_5ref.csv"


@pytest.mark.parametrize(
    ("make", "layout", "names", "canvas"),
    [
        (published.cufed5, "auto", [f"000_{n}.png" for n in range(6)], (500, 500)),
        (published.cufed5, "cufed5-single", ["000_0.png", "000_1.png"], (40, 52)),
        (published.wr_sr, "auto", ["001.png", "001_ref.png"], (48, 52)),
        (published.lmr_test, "auto", ["m.jpg", "a.jpg", "z.jpg"], (48, 56)),
    ],
)
def test_a_benchmark_is_padded_and_then_reduced(tmp_path, make, layout, names, canvas):
    (scene,) = read_scenes(make(tmp_path), layout)
    assert [photo.name for photo in scene.photos] == names
    case = make_case(scene, Degradation(), 4, 3, 0)
    assert (size_of(case.target), case.border) == ((40, 52), 4)
    assert {size_of(reference) for reference in case.references} == {canvas}
    padded = Image.new("RGB", canvas[::-1])
    padded.paste(Image.fromarray(Picture(case.target).to_array()))
    due = padded.resize((canvas[1] // 4, canvas[0] // 4), Image.BICUBIC)
    np.testing.assert_array_equal(Picture(case.image).to_array(), due)

    bare = wrap("tiny-edsr-x4", addon=None)
    score = psnr(bare(case.image)[..., :40, :52], case.target)
    assert evaluate(bare, tmp_path, layout=layout).mean.backbone.psnr == pytest.approx(score)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_wrong_layout_gets_the_expected_one(scenes, layout):
    with pytest.raises(RebairError) as refusal:
        read_scenes(scenes, layout)
    assert str(scenes) in str(refusal.value)
    assert LAYOUTS[layout].expected in str(refusal.value)


@pytest.mark.parametrize(
    ("make", "lost", "named"),
    [
        (published.cufed5, "000_4.png", "000_4"),
        (published.lmr_test, "0015_m.jpg/m.jpg", "m.jpg"),
        (published.lmr_train, "MegaDepth_v3_5ref/0070/3.jpg", "3.jpg"),
        (published.lmr_train, TABLE, TABLE),
    ],
)
def test_a_missing_file_is_named(tmp_path, make, lost, named):
    (make(tmp_path) / lost).unlink()
    with pytest.raises(RebairError, match=f"{named}.*Expected"):
        read_scenes(tmp_path)


def test_lmr_is_cut_about_its_centres(tmp_path):
    restorer = wrap("tiny-edsr-x4")
    config = TrainConfig.from_toml("paper").replace(crop=48)
    tasks, scenes = load_tasks(restorer, config, []), read_scenes(published.lmr_train(tmp_path))
    with ThreadPoolExecutor() as readers:
        loaded = Pool(scenes, tasks[0], config, readers).after(0)
    batch = make_batch(loaded, tasks, config, 0, range(2))
    assert batch.references.owners.tolist() == [0] * 5 + [1] * 5
    due = published.WHOLE[..., 36:84, 66:114]
    flips = [x.flip(axes) for x in (due, due.mT) for axes in ([], [2], [3], [2, 3])]
    assert min((batch.target - one).abs().max() for one in flips) < 0.1
    points = ops.project(batch.references.homographies, ops.pixel_grid((48, 48)))
    assert (points - ops.pixel_grid((48, 48))).abs().mean() < 0.5
    assert (batch.references.pixels - batch.target[:1]).abs().mean() < 0.03


def test_lmrs_table_after_a_spreadsheet(tmp_path):
    table, clean = published.lmr_train(tmp_path) / TABLE, read_scenes(tmp_path)
    text = table.read_text().replace(",0070", ",70").replace(",0000", ",0")
    table.write_bytes(("\ufeff" + text + ",,,\n\n").replace("\n", "\r\n").encode())
    assert read_scenes(tmp_path) == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", ["as it is", "reordered", "titled", "indexed", "renamed"])
def test_lmrs_table_in_other_forms(tmp_path, delimiter, encoding, form):
    table, clean = published.lmr_train(tmp_path) / TABLE, read_scenes(tmp_path)
    rows = list(csv.reader(table.read_text().splitlines()))
    rows = {
        "as it is": rows,
        "reordered": [[*row[5::-1], *row[:5:-1]] for row in rows],
        "titled": [["LMR, all of it"], [], *rows],
        "indexed": [[n or "", *row] for n, row in enumerate(rows)],
        "renamed": [[*"abcdefgijklm", "Scene"], *rows[1:]],
    }[form]
    with table.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read_scenes(tmp_path) == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (published.LMR_HEADER, "", "header must name"),
        ("target,H", "H,photo", "header must name"),
        ("(90, 60)", "(90)", "line 2"),
        (",0070", "", "line 3"),
        ("1.jpg", "\xe9.jpg", "UTF-8"),
    ],
)
def test_a_table_that_is_unclear_gets_its_cause(tmp_path, old, new, cause):
    table = published.lmr_train(tmp_path) / TABLE
    table.write_text(table.read_text().replace(old, new), "latin-1")
    with pytest.raises(RebairError, match=cause):
        read_scenes(tmp_path)


def test_pairs_are_scored_on_their_own_input(tmp_path):
    clean = published.view(0, 43, 54)
    save_image(clean, tmp_path / "clean/a.png")
    save_image(torch.zeros(1, 3, 22, 27), tmp_path / "damaged/a.JPG")
    save_image(clean, tmp_path / "references/a.png")
    row = evaluate(wrap("tiny-edsr-x2"), tmp_path).mean
    assert (row.references, row.backbone.psnr < 12) == (1, True)
    save_image(clean, tmp_path / "damaged/b.png")
    with pytest.raises(RebairError, match=r"no image named b in .*clean"):
        read_scenes(tmp_path)
