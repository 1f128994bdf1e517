"""Encoding frames into short files, which outlast an interrupted run, and joining those."""

from __future__ import annotations

import heapq
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import torch
from av import VideoFrame, VideoStream
from av.container import OutputContainer
from numpy.typing import NDArray

from rebair_sdk.errors import RebairError
from rebair_sdk.utils.files import atomic_write, mode_within
from rebair_sdk.video.containers import failing_as, is_cut_off, muxer_for, open_input, open_output
from rebair_sdk.video.copying import CopiedParts
from rebair_sdk.video.reading import Video

_SECONDS_A_PART = 300
"""Of work: the most that a crash or a power cut loses."""
# Without B-frames, packets come in the order of their frames, so parts join at any frame. Tuned for
# the eye, an encoder adds an error of its own that is as large as what references take away.
_H264 = {"crf": "10", "bf": "0", "tune": "psnr", "x264-params": "stitchable=1:rc-lookahead=8"}
_VP9 = {"crf": "8", "cpu-used": "4", "row-mt": "1", "lag-in-frames": "0"}
STAMP_TAG = "handler_name"
"""The one free text of a stream that all the containers keep."""


class Parts:
    """In a folder beside the `output`. `times` has each frame's start and length."""

    def __init__(
        self, video: Video, output: Path, times: NDArray[Any], scale: float, stamp: str
    ) -> None:
        self.preview = preview_of(output)
        self.folder = self.preview.parent
        self._video, self._output, self._times = video, output, times
        self._scale, self._stamp, self._mode = scale, stamp, mode_within([video.path])
        self.done = 0
        """How many frames are on the disk."""

    def resume(self, overwrite: bool) -> None:
        """Take over the parts of an earlier run with the same stamp. Others need `overwrite`."""
        if any(not self._stamp or stamp_of(path) != self._stamp for path in self._paths()):
            if not overwrite:
                raise RebairError(
                    f"{self.folder} holds unfinished work from another video, other references or "
                    "other settings: choose another output, or pass --overwrite."
                )
            self.remove()
        while self._path(self.done).exists():
            with open_input(self._path(self.done)) as part:
                self.done += max(part.streams.video[0].frames, 1)

    def write(self, frames: Iterator[VideoFrame]) -> None:
        """Those from `done` on. Whatever stops them, the frames that came are kept."""
        for first in frames:
            with _holding_ctrl_c() as next_of:
                stop = self._write_part(first, partial(next_of, frames))
            if stop:
                raise stop

    def _write_part(
        self, first: VideoFrame, next_frame: Callable[[], VideoFrame | None]
    ) -> BaseException | None:
        """Returns what `next_frame` raised, if anything."""
        stop, index, began = None, self.done, time.monotonic()
        with (
            atomic_write(self._path(self.done), self._mode) as path,
            failing_as(f"Cannot write {self._output}"),
            open_output(path, "mp4") as file,
        ):
            stream = self._encoder(file, first)
            frame: VideoFrame | None = first
            while frame is not None:
                frame.pts = self._time(index) - self._time(self.done)
                frame.time_base, frame.duration = self._video.time_base, int(self._times[index][1])
                file.mux(stream.encode(frame))
                index += 1
                try:
                    frame = next_frame() if time.monotonic() - began < _SECONDS_A_PART else None
                except BaseException as error:
                    frame, stop = None, error
            file.mux(stream.encode())
        self.done = index
        return stop

    def join(self, destination: Path, copied: CopiedParts, replace: bool) -> None:
        """With the sound, up to the last frame that is done."""
        video, muxer = self._video, muxer_for(self._output)
        is_whole = self.done == len(self._times)
        options = {"movflags": "+faststart"} if muxer in ("mp4", "mov") else {}
        with (
            atomic_write(destination, self._mode, replace) as path,
            failing_as(f"Cannot write {destination}"),
            open_input(video.path) as source,
            open_input(self._path(0)) as first,
            open_output(path, muxer, **options) as file,
        ):
            stream = file.add_stream_from_template(first.streams.video[0], opaque=True)
            stream.codec_context.framerate = video.rate
            if video.pixel_shape:
                stream.codec_context.sample_aspect_ratio = video.pixel_shape
            stream.set_display_matrix(video.orientation.matrix_at(self._scale))
            tags = copied.tags(video.stream_in(source).metadata)
            stream.metadata.update({k: v for k, v in tags.items() if k.lower() != STAMP_TAG})
            if is_whole and self._stamp:
                stream.metadata[STAMP_TAG] = self._stamp
            others = copied.add_to(file, source)
            if not is_whole:
                end = self._time(self.done) * video.time_base
                others = (packet for packet in others if _seconds(packet) < end)
            for packet in heapq.merge(self._packets(stream), others, key=_seconds):
                file.mux(packet)

    def remove(self) -> None:
        for path in (*self._paths(), self.preview):
            path.unlink(missing_ok=True)

    def _time(self, index: int) -> int:
        return int(self._times[index][0])

    def _path(self, first: int) -> Path:
        return self.folder / f"from-frame-{first:08}.mp4"

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"from-frame-{'[0-9]' * 8}.mp4"))

    def _encoder(self, file: OutputContainer, frame: VideoFrame) -> VideoStream:
        video, colours = self._video, self._video.colours
        codec, options = encoder_for(video, self._output)
        options = {**options, "chroma_sample_location": "center"}
        stream = file.add_stream(codec, video.rate, options, time_base=video.time_base)
        assert isinstance(stream, VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = (
            frame.width,
            frame.height,
            frame.format.name,
        )
        encoder.colorspace, encoder.color_range = colours.matrix, colours.range
        encoder.color_primaries, encoder.color_trc = colours.primaries, colours.curve
        encoder.thread_count = min(torch.get_num_threads(), 8)
        if video.pixel_shape:
            encoder.sample_aspect_ratio = video.pixel_shape
        stream.metadata[STAMP_TAG] = self._stamp
        return stream

    def _packets(self, stream: VideoStream) -> Iterator[av.Packet[Any]]:
        index = 0
        while index < self.done:
            path, first = self._path(index), index
            with open_input(path) as part:
                for packet in (packet for packet in part.demux() if packet.size):
                    packet.stream, packet.time_base = stream, self._video.time_base
                    packet.pts = packet.dts = self._time(index)
                    packet.duration = int(self._times[index][1])
                    index += 1
                    yield packet
            if index == first:
                raise RebairError(f"{path} is damaged: delete it, and run again.")


def encoder_for(video: Video, output: Path) -> tuple[str, dict[str, str]]:
    """Its name and options, if it can keep what the video has."""
    is_webm, layout = muxer_for(output) == "webm", video.colours.pixel_format
    codec, options = ("libvpx-vp9", _VP9) if is_webm else ("libx264", _H264)
    formats = av.Codec(codec, "w").video_formats if codec in av.codecs_available else None
    if layout not in [known.name for known in formats or ()]:
        raise RebairError(
            f"Cannot write {output}, since PyAV's {codec} is missing or cannot write {layout}: "
            f"try a {'.mp4' if is_webm else '.webm'} file."
        )
    if is_webm and video.pixel_shape not in (None, 1):
        raise RebairError(
            f"{output} cannot keep the oblong pixels of {video.path}: choose a .mp4 or .mkv file."
        )
    return codec, options


def preview_of(output: Path) -> Path:
    """What a stopped run leaves to be played, in the folder that keeps its work."""
    return output.with_name(f"{output.name}.unfinished") / f"unfinished{output.suffix}"


def stamp_of(path: Path) -> str:
    """That which `restore_video` was given for this result. Any other file has another, or none."""
    with suppress(RebairError), open_input(path) as file:
        if not is_cut_off(file, path):
            tags = (tag for stream in file.streams.video for tag in stream.metadata.items())
            return next((text for key, text in tags if key.lower() == STAMP_TAG), "")
    return ""


def _seconds(packet: av.Packet[Any]) -> Fraction:
    return ((packet.pts or 0) if packet.dts is None else packet.dts) * packet.time_base


@contextmanager
def _holding_ctrl_c() -> Iterator[Callable[[Iterator[VideoFrame]], VideoFrame | None]]:
    """Ctrl-C would spoil a file halfway, so it acts only while the yielded `next` is waited for."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda frames: next(frames, None)
        return
    pressed: list[Any] = []

    def hold() -> None:
        signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))

    def release() -> None:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed.pop())

    def next_of(frames: Iterator[VideoFrame]) -> VideoFrame | None:
        try:
            release()
            return next(frames, None)
        finally:
            hold()

    hold()
    try:
        yield next_of
    finally:
        release()
