"""Carrying the work on one frame to the next."""

import weakref
from unittest import mock

import pytest
import torch

from clips import write_clip
from helpers import awaken, small_addon
from rebair_sdk import Adaptation, ops, psnr, wrap
from rebair_sdk.inference import pipeline, refining, tracking
from rebair_sdk.io import read_photo
from rebair_sdk.samples import LEFT, RIGHT
from rebair_sdk.video import read_frames, restore_frames, restore_video, restoring


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4")


@pytest.fixture(scope="module")
def still():
    return read_photo(RIGHT)[..., 130:290, 210:450]


def panned(count, top=190, left=330, size=(96, 128)):
    whole = read_photo(LEFT)
    corners = [(top + n, left + 5 * n) for n in range(count)]
    return [whole[..., y : y + size[0], x : x + size[1]] for y, x in corners]


def reduced(path, targets):
    small = [ops.downsample_bicubic(target, 4) for target in targets]
    return write_clip(path, small, "ffv1", "bgr0", color_range=2)


def mean_gain(restorer, clip, images, targets, scale=None):
    pairs = zip(read_frames(clip), images, targets, strict=True)
    gains = [psnr(i, t) - psnr(restorer(f.image, scale=scale), t) for f, i, t in pairs]
    return sum(gains) / len(gains)


def test_frames_gain_nearly_as_much_as_photos_with_one_match(restorer, still, tmp_path):
    clip = reduced(tmp_path / "a.mkv", targets := panned(5))
    photos = [restorer(frame.image, still) for frame in read_frames(clip)]
    matcher = restorer.matchers[0]
    with (
        mock.patch.object(matcher, "search", wraps=matcher.search) as search,
        mock.patch.object(matcher, "match_batch", wraps=matcher.match_batch) as match,
    ):
        result = restore_video(restorer, clip, tmp_path / "b.mp4", still)
    assert (search.call_count, match.call_count) == (1, 1)
    written = [frame.image for frame in read_frames(result.path)]
    as_photos, as_video = (mean_gain(restorer, clip, i, targets) for i in (photos, written))
    assert as_video > 0.9 * as_photos > 1
    assert result.use > 0.5


def check_against_photos(restorer, clip, still, targets, scale=None):
    photos = [restorer(frame.image, still, scale) for frame in read_frames(clip)]
    frames = [frame.image for frame in restore_frames(restorer, clip, still, scale)]
    as_photos, as_video = (mean_gain(restorer, clip, i, targets, scale) for i in (photos, frames))
    assert as_video > 0.9 * as_photos > 1


def test_tiles_are_followed_too(restorer, still, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    clip = reduced(tmp_path / "a.mkv", targets := panned(3, 190, 270, (64, 200)))
    check_against_photos(restorer, clip, still, targets)


def test_both_passes_over_blurred_frames_are_followed(still, tmp_path, monkeypatch):
    for module in (refining, tracking):
        monkeypatch.setattr(module, "reductions", lambda images: [2] * len(images))
    targets = panned(3)
    blurred = [ops.resize(ops.downsample_bicubic(target, 4), (96, 128)) for target in targets]
    clip = write_clip(tmp_path / "a.mkv", blurred, "ffv1", "bgr0", color_range=2)
    check_against_photos(wrap("blind"), clip, still, targets, scale=1)


def test_a_cut_starts_afresh(restorer, still, tmp_path):
    clip = reduced(tmp_path / "a.mkv", [*panned(2, 20, 30), *panned(2)])
    frames = list(restore_frames(restorer, clip, still, strength=0.5))
    assert [frame.is_cut for frame in frames] == [True, False, True, False]
    third = list(read_frames(clip))[2].image
    assert torch.allclose(frames[2].image, restorer(third, still, strength=0.5), atol=1e-5)


def test_a_mask_holds_for_every_frame(restorer, still, tmp_path):
    clip, mask = reduced(tmp_path / "a.mkv", panned(3)), torch.zeros(1, 1, 24, 32)
    mask[..., :10] = 1
    results = restore_frames(restorer, clip, still, mask=mask)
    for frame, result in zip(read_frames(clip), results, strict=True):
        change = (result.image - restorer(frame.image)).abs()
        assert change[..., :40].max() < 0.005 < 0.05 < change[..., 80:].max()


def test_a_key_frame_that_misses_its_reference_follows_the_last(
    restorer, still, tmp_path, monkeypatch
):
    def missing_the_second_time(pairs):
        found = match_batch(pairs)
        return found._replace(flow=found.flow + offsets.pop(0))

    match_batch, offsets = restorer.matchers[0].match_batch, [0, 500]
    monkeypatch.setattr(restorer.matchers[0], "match_batch", missing_the_second_time)
    monkeypatch.setattr(restoring, "_KEY_FRAME_EVERY", 1)
    clip = reduced(tmp_path / "a.mkv", targets := panned(2))
    first, second = (frame.image for frame in restore_frames(restorer, clip, still))
    assert not offsets
    assert psnr(second, targets[1]) > psnr(first, targets[0]) - 1


def test_an_addon_that_cannot_align_keeps_only_the_placing(still, tmp_path):
    restorer = awaken(wrap("tiny-edsr-x4", addon=small_addon(), matchers=["coarse", "flow"]))
    clip = reduced(tmp_path / "a.mkv", panned(1) * 2)
    with mock.patch.object(pipeline, "locate", wraps=pipeline.locate) as locate:
        first, second = restore_frames(restorer, clip, still)
    assert locate.call_count == 1
    assert torch.allclose(first.image, second.image, atol=2e-3)


def test_each_shot_is_adapted_to_once_it_shows_something(tmp_path, monkeypatch):
    class Recording(Adaptation):
        def adapt(self, backbone, image, references):
            seen.append(image)
            return backbone

    monkeypatch.setattr(restoring, "_FEWEST_FOR_AN_ADAPTATION", 3)
    targets, seen = [torch.zeros(1, 3, 96, 128), *panned(8), *panned(2, 20, 30)], []
    clip = reduced(tmp_path / "a.mkv", targets)
    list(restore_frames(wrap("tiny-edsr-x4", addon=None, adapt=Recording()), clip))
    inputs = [frame.image for frame in read_frames(clip)]
    assert torch.equal(torch.cat(seen), torch.cat([inputs[1], inputs[9]]))


def test_only_a_few_frames_are_alive_at_a_time():
    alive, counts = [], []

    def frames():
        for target in panned(30, size=(24, 32)):
            alive.append(weakref.ref(image := target.clone()))
            yield image

    for _ in restoring.FrameRestorer(wrap("tiny-edsr-x4", addon=None), None, (96, 128))(frames()):
        counts.append(sum(frame() is not None for frame in alive))
    assert len(counts) == 30
    assert max(counts) <= 8
