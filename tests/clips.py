"""Small video files, written and read back with PyAV alone."""

from fractions import Fraction

import av
import numpy as np
import torch

from rebair_sdk import ops
from rebair_sdk.testing import photo

TICK = Fraction(1, 1000)


def pan(count, size=(24, 32), step=1):
    whole = photo(size[0], size[1] + count * step)
    return [whole[..., n * step : n * step + size[1]] for n in range(count)]


def write_clip(
    path,
    images,
    codec="libx264",
    layout="yuv420p",
    times=None,
    sound=None,
    subtitle=None,
    chapter=None,
    tags=(),
    rotation=None,
    options=None,
    muxing=None,
    **settings,
):
    """`times` are in milliseconds, `rotation` is for `set_display_rotation`."""
    times = times or [40 * n for n in range(len(images))]
    with av.open(f"file:{path}", "w", container_options=muxing) as file:
        file.metadata.update(tags)
        if chapter:
            span = {"start": 0, "end": 80, "time_base": TICK}
            file.set_chapters([{"id": 1, **span, "metadata": {"title": chapter}}])
        options = options or ({"crf": "4"} if codec == "libx264" else {})
        stream = file.add_stream(codec, 25, options, pix_fmt=layout)
        if path.suffix not in (".avi", ".mpg"):
            stream.codec_context.time_base = TICK
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.thread_count = ops.size_of(images[0]), 1
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(*rotation)
        track = sound and file.add_stream(sound, 48000, layout="mono")
        text = subtitle and file.add_mux_stream("subrip", time_base=TICK)
        for image, time in zip(images, times, strict=True):
            pixels = ops.to_bytes(image)[0].permute(1, 2, 0).contiguous().numpy()
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format=layout,
                dst_colorspace={1: "itu709", 9: "bt2020"}.get(settings.get("colorspace"), "itu601"),
                dst_color_range=settings.get("color_range", 2 if "j" in layout else 1),
            )
            frame.pts, frame.time_base = time, TICK
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if track:
            tone = np.sin(np.arange(48 * (times[-1] + 40), dtype=np.float32) / 9)[None] / 2
            frame = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            file.mux([*track.encode(frame), *track.encode()])
        if text:
            packet = av.Packet(subtitle.encode())
            packet.stream, packet.time_base = text, TICK
            packet.pts, packet.dts, packet.duration = 40, 40, 80
            file.mux(packet)
    return path


def decoded(path):
    with av.open(f"file:{path}") as file:
        return list(file.decode(video=0))


def shown(frame):
    """By FFmpeg's own conversion."""
    pixels = frame.to_ndarray(format="rgb24", interpolation=0x40000 | 0x2000 | 4)
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255


def packets(path, kind):
    """The content of each, and when it comes after the first frame."""
    start = decoded(path)[0].time
    with av.open(f"file:{path}") as file:
        found = [packet for packet in file.demux(**{kind: 0}) if packet.size]
        return [bytes(p) for p in found], [float(p.pts * p.time_base) - start for p in found]
