"""The frames of a video file, one at a time."""

import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice

import av
from av import AVRational, VideoFrame, VideoStream
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition
from torch import Tensor

from rebair_sdk.errors import RebairError, RebairWarning
from rebair_sdk.io import check_size
from rebair_sdk.utils.files import PathLike, as_path, existing_file
from rebair_sdk.video.colours import Colours
from rebair_sdk.video.containers import failing_as, is_cut_off, open_input
from rebair_sdk.video.orientation import Orientation

_USUAL_RATE = Fraction(25)
_MOST_SECONDS_SHORT = 2
"""Of an FLV file's stated duration. Nothing else tells that it is cut off."""


@dataclass(frozen=True)
class Frame:
    image: Tensor
    """1 x C x H x W in 0..1, float32, upright and on the CPU. C is 3, or 1 in a grey video."""
    index: int
    time: Fraction
    """In seconds from the start of the file."""
    is_cut: bool = False
    """It begins a new shot. Only restored frames say so."""


class Video:
    """A file, and what its first frame says about all of them."""

    def __init__(self, path: PathLike) -> None:
        if (path := as_path(path)).exists() and not path.is_file():
            raise RebairError(f"Cannot read the video {path}: it is not a plain file.")
        self.path = existing_file(path, "video")
        with open_input(path) as file, closing(self._decoded(file)) as frames:
            if is_cut_off(file, path):
                raise self._cut_off()
            stream = self.stream_in(file)
            check_size((stream.codec_context.height, stream.codec_context.width), str(path))
            first = next(frames)
            self.size, self.is_interlaced = (first.height, first.width), first.interlaced_frame
            self.colours, self.orientation = Colours.of(first, str(path)), Orientation.of(first)
            self.pixel_shape = _fraction(stream.sample_aspect_ratio)
            self.start = Fraction(file.start_time or 0, av.time_base)
            # Each field of an interlaced frame is a moment of its own.
            fields = 1 + self.is_interlaced
            self.rate = (
                _fraction(stream.guessed_rate or stream.average_rate) or _USUAL_RATE
            ) * fields
            self.time_base = (_fraction(stream.time_base) or 1 / _USUAL_RATE) / fields
        if any(component.is_alpha for component in first.format.components):
            warnings.warn(f"The transparency of {path} is left out.", RebairWarning, stacklevel=2)

    def stream_in(self, file: InputContainer) -> VideoStream:
        """The first that is not a cover picture."""
        for stream in file.streams.video:
            if not stream.disposition & Disposition.attached_pic:
                if stream.codec_context is None:
                    raise RebairError(f"Cannot read the video {self.path}: its codec is unknown.")
                return stream
        raise RebairError(f"Cannot read the video {self.path}: it is cut off, or has no picture.")

    def frames(self, first: int = 0) -> Iterator[Frame]:
        for index, (frame, time, _) in islice(enumerate(self.timed()), first, None):
            with failing_as(f"Cannot read the video {self.path}"):
                image = self.orientation.upright(self.colours.to_image(frame, self.size))
            yield Frame(image, index, time * self.time_base)

    def timed(self) -> Iterator[tuple[VideoFrame, int, int]]:
        """With when each is shown and for how long, in `time_base`. The times always rise."""
        start, usual = round(self.start / self.time_base), 1 / (self.rate * self.time_base)
        with open_input(self.path) as file, failing_as(f"Cannot read the video {self.path}"):
            frames: Iterable[VideoFrame] = self._decoded(file)
            if self.is_interlaced:
                frames = _deinterlaced(frames)
            last, length = None, 0
            for frame in frames:
                time = None if frame.pts is None else frame.pts - start
                if time is None or (last is not None and time <= last):
                    time = 0 if last is None else last + length
                stated = 0 if self.is_interlaced else frame.duration
                last, length = time, max(stated or round(usual), 1)
                yield frame, time, length

    def _decoded(self, file: InputContainer) -> Generator[VideoFrame, None, None]:
        stream, count, seconds, end = self.stream_in(file), 0, 0.0, Fraction(0)
        # With a thread for each frame, errors come late or never.
        stream.codec_context.thread_type = "SLICE"
        try:
            for packet in file.demux():
                if packet.pts is not None:
                    end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
                if packet.stream_index != stream.index:
                    continue
                frames = []
                # A recording may begin with frames whose key frame it lacks.
                with suppress(*(() if count else (av.InvalidDataError,))):
                    frames = stream.decode(packet)
                for frame in frames:
                    if frame.is_corrupt or (packet.is_corrupt and count):
                        raise self._damaged(seconds)
                    if file.format.name == "avi":
                        frame.pts = frame.dts  # It stores no order of showing.
                    frame.time_base = stream.time_base
                    count, seconds = count + 1, frame.time or seconds
                    yield frame
        except av.FFmpegError as error:
            raise self._damaged(seconds) from error
        if not count:
            raise RebairError(f"Cannot read the video {self.path}: no frame can be decoded.")
        missing = Fraction(file.duration or 0, av.time_base) - end
        if file.format.name == "flv" and missing > _MOST_SECONDS_SHORT:
            raise self._cut_off()

    def _cut_off(self) -> RebairError:
        return RebairError(f"The video {self.path} is cut off: copy or download it again.")

    def _damaged(self, seconds: float) -> RebairError:
        return RebairError(
            f"The video {self.path} is damaged or cut off at {seconds:.1f} s: "
            "export what can be played of it with a video editor."
        )


def read_frames(path: PathLike) -> Iterator[Frame]:
    """The frames of a video as they are, in the order in which they are shown."""
    return Video(path).frames()


def _fraction(ratio: AVRational) -> Fraction | None:
    """FFmpeg gives zero for what it does not know."""
    return Fraction(ratio.num, ratio.den) if ratio else None


def _deinterlaced(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """A frame for each field, with times in half the time base."""
    graph = None
    for frame in chain(frames, [None]):
        if graph is None:
            assert frame
            graph = Graph()
            source = graph.add_buffer(
                None, frame.width, frame.height, frame.format, time_base=frame.time_base
            )
            fields = graph.add("bwdif", "mode=send_field:deint=interlaced")
            graph.link_nodes(source, fields, graph.add("buffersink")).configure()
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()
