"""Tiles, and many or large references."""

import itertools
import multiprocessing
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from helpers import Shift, save_image, stereo_pair
from rebair_sdk import Region, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.inference import pipeline
from rebair_sdk.io import read_photo
from rebair_sdk.matching.localization import locate
from rebair_sdk.ops import inside, pixel_grid, project, resize, sample, size_of
from rebair_sdk.ops.homographies import translation
from rebair_sdk.references import pixel_store, selection, storage
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.samples import LEFT, RIGHT
from rebair_sdk.testing import photo


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", device="cpu")


def reduced(target):
    return Degradation()(target, 4, np.random.default_rng(0))


def close_up(whole, centre, share, random):
    """A turned, nearer and differently exposed view of a share of `whole`, and where it lies."""
    angle, zoom = random.uniform(-np.pi, np.pi), random.uniform(1, 2)
    size = [round(n * share**0.5 * zoom) for n in size_of(whole)]
    cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    to_whole = translation(*centre) @ turn @ translation(-size[1] / 2, -size[0] / 2)
    light = torch.tensor(random.uniform(0.6, 1.2) * random.uniform(0.9, 1.1, (3, 1, 1))).float()
    view = (sample(whole, project(to_whole, pixel_grid(size))) * light).clamp(0, 1)
    return view, inside(project(np.linalg.inv(to_whole), pixel_grid(size_of(whole))), size)


def test_thirty_close_ups_are_found_and_leave_no_border(restorer, shared):
    """The opening figure of the ReBaIR paper, on photos that were never trained on."""
    names = "easy_eth_facade", "easy_pipes", "medium_garden", "medium_herz_jesu"
    parts = [read_photo(shared / f"data/eval/{name}/target.png")[..., :420, :480] for name in names]
    target = torch.cat([torch.cat(parts[:2], 3), torch.cat(parts[2:], 3)], 2)
    check_close_ups(restorer, target, 5, 6)


def test_more_close_ups_than_a_tile_takes_are_found_and_leave_no_border(restorer):
    check_close_ups(restorer, read_photo(LEFT)[..., 60:420, 140:620], 3, 3)


def check_close_ups(restorer, target, across, down):
    random, (height, width) = np.random.default_rng(0), size_of(target)
    places = itertools.product(range(across), range(down))
    centres = [((x + 0.5) * width / across, (y + 0.5) * height / down) for x, y in places]
    share = 0.75 / len(centres)
    views, masks = zip(*(close_up(target, c, share, random) for c in centres), strict=True)
    result = restorer.restore(reduced(target), views)
    assert sum(use.matched for use in result.references) >= 0.9 * len(views)

    covered = torch.cat(masks).any(0, keepdim=True).float()
    border = (F.max_pool2d(covered, 7, 1, 3) > 0) & (F.max_pool2d(1 - covered, 7, 1, 3) > 0)
    after, before = (
        (i - target).square().mean(1, True) for i in (result.image, result.backbone_image)
    )
    assert after[covered > 0].mean() < before[covered > 0].mean() / 2
    assert after[border].mean() < before[border].mean()
    ours, theirs = (
        F.avg_pool2d(i - target, 16).abs().max() for i in (result.image, result.backbone_image)
    )
    # Against the truth, since the backbone's own colours are further off than this.
    assert ours < min(theirs, 3 / 255)


@pytest.mark.parametrize("centre", [(150, 150), (370, 250), (560, 330)])
def test_a_close_up_of_a_twentieth_of_a_small_photo_is_used(restorer, centre):
    target = read_photo(LEFT)[..., :496, :736]
    view, mask = close_up(target, centre, 0.05, np.random.default_rng(centre))
    result = restorer.restore(reduced(target), [view])
    after, before = (
        ((i - target) * mask).square().mean() for i in (result.image, result.backbone_image)
    )
    assert result.matched
    assert after < before / 2


def test_tiles_neither_lose_nor_gain_and_show_no_joins(restorer, monkeypatch):
    target = read_photo(LEFT)[..., :496, :736]
    whole = restorer.restore(reduced(target), [RIGHT])
    monkeypatch.setattr(pipeline, "TILE_SIDE", 368)
    tiled = restorer.restore(reduced(target), [RIGHT])
    assert psnr(tiled.image, target) == pytest.approx(psnr(whole.image, target), abs=0.05)
    assert tiled.references[0].share == pytest.approx(whole.references[0].share, abs=0.03)
    joins = torch.zeros(size_of(target), dtype=torch.bool)
    joins[248:264], joins[:, 360:376] = True, True
    ours, theirs = ((r.image - target)[..., joins].square().mean() for r in (tiled, whole))
    assert ours < 1.03 * theirs


def test_tiles_leave_a_smooth_gradient_smooth(monkeypatch):
    target = (pixel_grid((160, 400)).sum(1, keepdim=True) / 700 + 0.1) * torch.tensor(
        [1, 0.9, 0.7]
    ).view(3, 1, 1)
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    output = wrap("tiny-edsr-x4", tile=32)(resize(target, (40, 100)), [target * 0.8])
    assert (output - target)[..., 8:-8, 8:-8].mean(2).diff().abs().max() < 0.5 / 255


def test_each_tile_finds_its_detail_anywhere_in_the_reference(restorer, monkeypatch):
    target = read_photo(LEFT)[..., 100:340, :720]
    shuffled = torch.cat(target.split(240, 3)[::-1], 2)
    monkeypatch.setattr(pipeline, "TILE_SIDE", 240)
    result = restorer.restore(reduced(target), [shuffled])
    for part in zip(
        *(i.split(240, 3) for i in (result.image, result.backbone_image, target)), strict=True
    ):
        assert psnr(part[0], part[2]) > psnr(part[1], part[2]) + 4


def test_each_plane_of_a_scene_is_matched(restorer):
    target = read_photo(LEFT)[..., 100:340, 120:600]
    left, right = target.split(240, 3)
    result = restorer.restore(reduced(target), [torch.cat([left, right.rot90(1, (2, 3))], 3)])
    for part in zip(
        *(i.split(240, 3) for i in (result.image, result.backbone_image, target)), strict=True
    ):
        assert psnr(part[0], part[2]) > psnr(part[1], part[2]) + 4


def place(image, restored):
    """By keypoints."""
    localization = locate(
        Shift().search, image, restored, [[storage.TensorReference(read_photo(RIGHT))]]
    )[0][0]
    return localization.location.homography if localization.is_located else None


def test_a_near_object_gets_a_plane_of_its_own(restorer):
    """It has moved too far against the wall for one homography."""
    scene = read_photo(LEFT)
    target, reference = scene[..., :320, :720].clone(), scene[..., 6:326, 10:730].clone()
    near, thing = Region(80, 60, 240, 260), photo(160, 200).flip(2)
    near.of(target).copy_(thing)
    Region(90, 400, 250, 600).of(reference).copy_(thing)
    result = restorer.restore(reduced(target), [reference])
    after, before = (
        psnr(near.of(i), near.of(target)) for i in (result.image, result.backbone_image)
    )
    assert after > before + 4


def test_a_tile_is_not_matched_with_a_reference_that_has_nothing_for_it(monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 240)
    target, restorer, pairs = read_photo(LEFT)[..., 100:340, :720], wrap("tiny-edsr-x4"), []
    restorer.network.register_forward_pre_hook(lambda _, given: pairs.append(len(given[3])))
    references = [
        target[..., :150],
        target[..., 570:],
        resize(torch.rand(1, 3, 60, 90), (240, 360)),
    ]
    result = restorer.restore(reduced(target), references)
    assert [use.matched for use in result.references] == [True, True, False]
    assert sum(pairs) == 2


def test_a_tile_whose_texture_is_too_fine_to_place_it_by_is_still_refined(monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 240)
    target, restorer, tiles = read_photo(LEFT)[..., 100:340, :720], wrap("tiny-edsr-x4"), []
    target[..., 180:540] = 0.5 + 0.02 * torch.randn(240, 360)
    restorer.network.register_forward_pre_hook(lambda _, given: tiles.append(len(given[0])))
    restorer(reduced(target), [target])
    assert sum(tiles) == 3


def test_a_close_up_is_used_where_a_soft_reference_matches_too(restorer, monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 368)
    target = read_photo(LEFT)[..., :496, :736]
    view, mask = close_up(target, (500, 150), 0.05, np.random.default_rng(0))
    soft = resize(target, (124, 184))
    after, before = (
        ((restorer(reduced(target), given) - target) * mask).square().mean()
        for given in ([soft, view], [soft])
    )
    assert after < before / 2


def test_how_many_tiles_go_at_once_changes_nothing(monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    (image, _, reference), calls = stereo_pair(), []
    restorer = wrap("tiny-edsr-x4", precision="fp32", device="cpu")
    restorer.network.register_forward_pre_hook(lambda _, given: calls.append(len(given[0])))
    together = restorer(image, [reference])
    monkeypatch.setattr(pipeline, "_PIXELS_AT_ONCE", {"parts": 1})
    assert (restorer(image, [reference]) - together).abs().mean() < 1e-5
    assert calls == [4, 1, 1, 1, 1]


def test_a_backbones_rounding_does_not_move_a_reference():
    image = reduced(target := read_photo(LEFT)[..., :496, :736])
    restored = resize(image, size_of(target))
    exact = place(image, restored)
    assert exact is not None
    assert np.array_equal(place(image, restored.bfloat16().float()), exact)


def test_references_are_placed_on_the_backbones_output_if_the_input_is_too_poor():
    target = read_photo(LEFT)[..., :496, :736]
    assert place(target / 100, target / 100) is None
    assert place(target / 100, target) is not None


def test_of_many_references_only_a_few_are_matched_and_the_right_one_is_among_them(monkeypatch):
    monkeypatch.setattr(pixel_store, "BYTES_IN_MEMORY", 100_000)
    monkeypatch.setattr(storage, "_VIEW_PIXELS_KEPT", 20_000)
    (image, target, reference), restorer, seen = stereo_pair(), wrap("tiny-edsr-x4"), []
    restorer.addon.stages[0].register_forward_pre_hook(
        lambda _, given: seen.append(len(given[3].pixels))
    )
    strangers = [resize(torch.rand(1, 3, 30, 30), (90, 90)) for _ in range(30)]
    result = restorer.restore(image, [*strangers[:20], reference, *strangers[20:]])
    assert seen == [selection.MOST_PER_TILE]
    assert [index for index, use in enumerate(result.references) if use.matched] == [20]
    assert psnr(result.image, target) > psnr(result.backbone_image, target) + 1


def test_prepared_references_outlive_their_files(restorer, tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_store, "BYTES_IN_MEMORY", 1000)
    image, _, reference = stereo_pair()
    prepared = restorer.prepare(path := save_image(reference, tmp_path / "view.png"))
    path.unlink()
    window = Region(3, 5, 40, 60)
    assert torch.equal(prepared[0].photos[0].pixels(window), window.of(reference))
    assert torch.equal(restorer(image, prepared), restorer(image, [reference]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_read_shelved_references_side_by_side(monkeypatch):
    monkeypatch.setattr(pixel_store, "BYTES_IN_MEMORY", 0)
    store, whole = pixel_store.PixelStore(), Region(0, 0, 64, 64)
    slots = [store.put(np.full((64, 64, 3), value, np.uint8)) for value in range(4)]

    def read(value):
        sys.exit(any((store.get(slots[value], whole) != value).any() for _ in range(2000)))

    workers = [multiprocessing.get_context("fork").Process(target=read, args=[n]) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4


def test_the_addons_tiles_shrink_when_memory_runs_out(monkeypatch):
    (image, target, reference), restorer = stereo_pair(), wrap("tiny-edsr-x4")

    def limit(_, given):
        if given[0].restored.shape[3] > 200:
            raise torch.OutOfMemoryError("CUDA out of memory")

    restorer.addon.register_forward_pre_hook(limit)
    assert psnr(restorer(image, [reference]), target) > psnr(restorer(image), target) + 1


def test_an_addon_that_overflows_runs_again_in_float32(monkeypatch):
    forward, arguments = Addon.forward, (photo(12, 12), [photo(48, 48)])

    def overflowing(self, draft, find_matches, precision, *rest):
        refined = forward(self, draft, find_matches, precision, *rest)
        return refined._replace(images=[refined.image / (precision == "fp32")])

    monkeypatch.setattr(Addon, "forward", overflowing)
    model, matchers = torch.nn.Upsample(scale_factor=4), [Shift(), Shift()]
    low, full = (wrap(model, matchers=matchers, precision=p)(*arguments) for p in ("bf16", "fp32"))
    assert torch.equal(low, full)
