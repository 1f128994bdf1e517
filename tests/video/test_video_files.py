"""What a result keeps of its video, and which files are refused. Frames are only enlarged."""

import signal
import subprocess
import sys
from fractions import Fraction

import av
import pytest
import torch
from torch import nn

from clips import decoded, packets, pan, shown, write_clip
from helpers import save_image
from rebair_sdk import RebairError, RebairWarning, ops, psnr, wrap
from rebair_sdk.io import images_in
from rebair_sdk.video import read_frames, restore_frames, restore_video
from rebair_sdk.video.parts import Parts

PLAIN = ("--backbone", "tiny-edsr-x4", "--addon", "none", "--precision", "fp32")


@pytest.fixture(scope="module")
def doubler():
    return wrap(nn.Upsample(scale_factor=2, mode="bicubic"), addon=None, precision="fp32")


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """Even in a process that was started in the background, which ignores it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4", pan(8), sound="aac")


@pytest.mark.parametrize(
    ("source", "sound", "output"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mov", "pcm_s16le", "b.mov"),
        ("a.mp4", "aac", "b.mkv"),
        ("a.mkv", "libopus", "b.webm"),
        ("a.ts", "aac", "b.mkv"),
        ("a.ts", "ac3", "b.mp4"),
    ],
)
def test_sound_is_copied_and_uneven_times_stay(doubler, tmp_path, source, sound, output):
    times = [0, 40, 60, 200, 233, 400]
    clip = write_clip(tmp_path / source, pan(6), times=times, sound=sound)
    result = restore_video(doubler, clip, tmp_path / output)
    frames = decoded(result.path)
    assert [round(1000 * (frame.time - frames[0].time)) for frame in frames] == times
    assert (result.frames, result.size, frames[0].width) == (6, (48, 64), 64)
    (content, starts), (copy, copied_starts) = packets(clip, "audio"), packets(result.path, "audio")
    # Transport streams wrap each AAC packet in a header, which other containers store once.
    assert all(a.endswith(b) and len(a) - len(b) < 8 for a, b in zip(content, copy, strict=True))
    assert copied_starts == pytest.approx(starts, abs=0.0015)
    assert {path.name for path in tmp_path.iterdir()} == {source, output}


def test_sound_that_the_container_cannot_hold_is_refused_before_the_work(doubler, clip, tmp_path):
    with pytest.raises(RebairError, match=r"cannot hold the sound .*aac.*\.mkv"):
        restore_video(doubler, clip, tmp_path / "out.webm", progress=pytest.fail)
    assert list(tmp_path.iterdir()) == [clip]


@pytest.mark.parametrize(
    ("layout", "tags", "matrix", "levels", "written"),
    [
        ("yuv420p", {}, 6, 1, "yuv420p"),
        ("yuv420p", {"colorspace": 1, "color_primaries": 1, "color_trc": 1}, 1, 1, "yuv420p"),
        ("yuvj422p", {"color_range": 2}, 6, 2, "yuvj422p"),
        ("yuv420p10le", {"colorspace": 9, "color_primaries": 9}, 9, 1, "yuv420p10le"),
    ],
)
def test_colours_are_read_and_written_by_their_tags(
    doubler, tmp_path, layout, tags, matrix, levels, written
):
    colour = torch.tensor([0.8, 0.15, 0.3]).view(1, 3, 1, 1)
    clip = write_clip(tmp_path / "a.mp4", [colour.expand(1, 3, 16, 16)], layout=layout, **tags)
    assert (next(read_frames(clip)).image - colour).abs().max() < 2.5 / 255
    (frame,) = decoded(restore_video(doubler, clip, tmp_path / "b.mp4").path)
    assert (shown(frame) - colour).abs().max() < 2.5 / 255
    assert (frame.format.name, frame.colorspace, frame.color_range) == (written, matrix, levels)
    assert frame.color_primaries == tags.get("color_primaries", 2)
    assert frame.color_trc == tags.get("color_trc", 2)


@pytest.mark.parametrize("layout", ["gray", "bgr0", "gbrp10le", "yuv411p", "yuv444p12le"])
def test_other_layouts_keep_their_picture(doubler, tmp_path, layout):
    image = ops.to_rgb(ops.to_grey(pan(1)[0]))
    levels = {"color_range": 1 if "yuv" in layout else 2}
    clip = write_clip(tmp_path / "a.mkv", [image], "ffv1", layout, **levels)
    assert (next(read_frames(clip)).image - image).abs().max() < 2.5 / 255
    (frame,) = decoded(restore_video(doubler, clip, tmp_path / "b.mkv").path)
    assert psnr(shown(frame), doubler(image)) > 42


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv"])
@pytest.mark.parametrize("rotation", [(90,), (180,), (-90,), (0, True)])
def test_frames_are_upright_and_the_file_keeps_its_turn(doubler, tmp_path, rotation, output):
    shape = Fraction(4, 3)
    clip = write_clip(tmp_path / "a.mp4", pan(1), rotation=rotation, sample_aspect_ratio=shape)
    stored = shown(decoded(clip)[0])
    upright = stored.flip(3) if rotation[1:] else stored.rot90(rotation[0] // 90, (2, 3))
    assert psnr(next(restore_frames(doubler, clip)).image, doubler(upright)) > 42
    result = restore_video(doubler, clip, tmp_path / output).path
    assert psnr(shown(decoded(result)[0]), doubler(stored)) > 42
    assert psnr(next(read_frames(result)).image, doubler(upright)) > 42
    with av.open(result) as file:
        assert file.streams.video[0].sample_aspect_ratio == shape


def test_oblong_pixels_are_not_lost_in_webm(doubler, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", pan(1), sample_aspect_ratio=Fraction(4, 3))
    with pytest.raises(RebairError, match="cannot keep the oblong pixels"):
        restore_video(doubler, clip, tmp_path / "b.webm")


def test_an_odd_side_gets_its_last_line_twice(doubler, tmp_path):
    clip = write_clip(tmp_path / "a.mkv", pan(2, (21, 33)), "ffv1")
    result = restore_video(doubler, clip, tmp_path / "b.mp4", scale=1)
    written = shown(decoded(result.path)[0])
    assert ops.size_of(written) == (22, 34)
    assert psnr(written[..., :21, :33], next(restore_frames(doubler, clip, scale=1)).image) > 42


def test_each_field_of_an_interlaced_video_becomes_a_frame(doubler, tmp_path):
    woven = torch.full((1, 3, 32, 32), 0.2)
    woven[..., 1::2, :] = 0.8
    options = {"crf": "4", "x264-params": "bff=1"}
    clip = write_clip(tmp_path / "a.mp4", [woven, woven - 0.15, woven + 0.15], options=options)
    frames = decoded(restore_video(doubler, clip, tmp_path / "b.mp4").path)
    assert [round(frame.time * 1000) for frame in frames] == [0, 20, 40, 60, 80, 100]
    assert not frames[0].interlaced_frame
    assert [round(float(shown(f).median()), 1) for f in frames[:2]] == [0.8, 0.2]


def test_an_avi_file_with_reordered_frames_keeps_its_pace(tmp_path):
    clip = write_clip(tmp_path / "a.avi", pan(8), "mpeg4", max_b_frames=2)
    times = [frame.time for frame in read_frames(clip)]
    assert [time - times[0] for time in times] == [Fraction(n, 25) for n in range(8)]


@pytest.mark.parametrize("keep", [False, True])
def test_positions_are_left_out_unless_asked_for(doubler, tmp_path, keep):
    tags = {"title": "Lake", "location": "+47.3769+008.5417/"}
    clip = write_clip(tmp_path / "a.mkv", pan(4), tags=tags, subtitle="[latitude: 47.3769]")
    result = restore_video(doubler, clip, tmp_path / "b.mkv", keep_private=keep)
    assert result.left_out_private != keep
    assert result.path.read_bytes().count(b"47.3769") == 2 * keep
    assert b"Lake" in result.path.read_bytes()


def test_a_title_that_is_not_utf8_is_no_obstacle(doubler, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", pan(4), tags={"title": "Zxrich"})
    clip.write_bytes(clip.read_bytes().replace(b"Zxrich", "Zürich".encode("latin-1")))
    result = restore_video(doubler, clip, tmp_path / "b.mp4")
    assert "Zürich".encode("latin-1") in result.path.read_bytes()


def test_subtitles_and_chapters_are_copied_where_they_fit(doubler, tmp_path):
    clip = write_clip(tmp_path / "a.mkv", pan(4), subtitle="Hello", chapter="One")
    result = restore_video(doubler, clip, tmp_path / "b.mkv")
    assert packets(result.path, "subtitles") == ([b"Hello"], [0.04])
    with pytest.warns(RebairWarning, match="left out .* subtitle"):
        restore_video(doubler, clip, tmp_path / "b.mp4")
    with av.open(tmp_path / "b.mp4") as file:
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == ["One"]


def test_hdr_is_refused(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", pan(1), layout="yuv420p10le", color_trc=18)
    with pytest.raises(RebairError, match=r"a\.mp4 is HDR \(HLG\)"):
        read_frames(clip)


@pytest.mark.parametrize(
    ("name", "muxing"),
    [("a.mp4", {"movflags": "faststart"})]
    + [(f"a.{suffix}", None) for suffix in ("mp4", "mkv", "avi", "ts", "wmv")],
)
@pytest.mark.parametrize("share", [0.02, 0.6, 0.97])
def test_a_cut_off_file_is_refused(doubler, tmp_path, name, muxing, share):
    clip = write_clip(tmp_path / name, pan(20, (48, 64)), muxing=muxing)
    assert len(list(read_frames(clip))) == 20
    clip.write_bytes(clip.read_bytes()[: int(share * clip.stat().st_size) | 1])
    with pytest.raises(RebairError, match=f"{name}.* cut off"):
        restore_video(doubler, clip, tmp_path / "out.mp4", progress=pytest.fail)
    assert list(tmp_path.iterdir()) == [clip]


def test_damage_in_the_middle_is_found_before_the_work(doubler, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", pan(20, (48, 64)))
    content = packets(clip, "video")[0][10]
    clip.write_bytes(clip.read_bytes().replace(content, b"\xff" * len(content)))
    with pytest.raises(RebairError, match=r"a\.mp4 is damaged or cut off at 0\.\d s"):
        restore_video(doubler, clip, tmp_path / "out.mp4", progress=pytest.fail)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_is_not_followed(tmp_path, text, name):
    write_clip(tmp_path / "other.ts", pan(4))
    (tmp_path / name).write_text(text)
    with pytest.raises(RebairError, match="not a video of a known format"):
        read_frames(tmp_path / name)


def test_names_are_never_protocols(doubler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.mp4", pan(2))
    write_clip(tmp_path / "concat:a.mp4", pan(3))
    assert restore_video(doubler, "concat:a.mp4", "md5:%d.mp4").frames == 3
    assert len(decoded(tmp_path / "md5:%d.mp4")) == 3


def test_no_file_is_replaced_unasked(doubler, clip, tmp_path):
    (output := tmp_path / "out.mp4").write_text("mine")
    with pytest.raises(RebairError, match="exists already"):
        restore_video(doubler, clip, output)
    with pytest.raises(RebairError, match="is an input"):
        restore_video(doubler, clip, clip, overwrite=True)
    assert output.read_text() == "mine"
    assert len(decoded(restore_video(doubler, clip, output, overwrite=True).path)) == 8


def _ctrl_c_after(frames):
    return lambda done, _: done == frames and signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_stopped_run_can_be_played_and_goes_on(doubler, tmp_path, monkeypatch, suffix):
    clip = write_clip(tmp_path / "a.mkv", pan(8), sound="libopus")
    output, seen = tmp_path / f"out{suffix}", []
    with pytest.raises(KeyboardInterrupt):
        restore_video(doubler, clip, output, stamp="one", progress=_ctrl_c_after(3))
    preview = tmp_path / f"out{suffix}.unfinished/unfinished{suffix}"
    assert not output.exists()
    assert len(decoded(preview)) == 3
    assert 0.08 < packets(preview, "audio")[1][-1] < 0.125
    with pytest.raises(RebairError, match="unfinished work from another"):
        restore_video(doubler, clip, output, stamp="two")
    monkeypatch.setattr("rebair_sdk.video.parts._SECONDS_A_PART", -1)
    result = restore_video(doubler, clip, output, stamp="one", progress=lambda n, _: seen.append(n))
    assert (result.resumed_at, seen) == (3, [3, 4, 5, 6, 7, 8])
    for frame, due in zip(read_frames(output), restore_frames(doubler, clip), strict=True):
        assert frame.time == due.time
        assert psnr(frame.image, due.image) > 42
    assert not preview.parent.exists()


def test_ctrl_c_waits_for_the_frame_that_is_being_written(doubler, clip, tmp_path, monkeypatch):
    def pressed_meanwhile(*arguments):
        signal.raise_signal(signal.SIGINT)
        return encoder(*arguments)

    encoder = Parts._encoder
    monkeypatch.setattr(Parts, "_encoder", pressed_meanwhile)
    with pytest.raises(KeyboardInterrupt):
        restore_video(doubler, clip, tmp_path / "out.mp4")
    assert len(decoded(tmp_path / "out.mp4.unfinished/unfinished.mp4")) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_command_knows_its_own_result(rebair, clip, tmp_path):
    command = ("restore", clip, "-o", f"{tmp_path}/out/", *PLAIN)
    status, said, _ = rebair(*command)
    assert (status, len(decoded(tmp_path / "out/clip.mp4"))) == (0, 8)
    assert "8 frames of 128x96" in said
    assert "done already" in rebair(*command)[1]
    assert "pass --overwrite" in rebair(*command, "--scale", 2)[2]
    assert "8 frames of 64x48" in rebair(*command, "--scale", 2, "--overwrite")[1]


def test_the_command_says_what_does_not_go_with_video(rebair, clip, tmp_path):
    still = save_image(pan(1)[0], tmp_path / "still.png")
    for arguments, message in [
        ((clip, "-o", tmp_path / "b.png"), "Cannot write a video as"),
        ((clip, "-o", tmp_path / "b.mp4", "--compare"), "--compare is for photos"),
        ((still, "-o", tmp_path / "b.png", "--ref", clip), "clip.mp4 is a video"),
    ]:
        status, _, errors = rebair("restore", *arguments, *PLAIN)
        assert status == 1
        assert message in errors
    with pytest.warns(RebairWarning, match=r"Skipped videos.*clip\.mp4"):
        assert images_in(tmp_path) == [still]


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['av'] = None; import rebair_sdk.video"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert 'pip install "rebair-sdk[video]"' in errors
