"""What passes from a video to its result unchanged: sound, subtitles, chapters and tags."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from rebair_sdk.errors import RebairError, RebairWarning
from rebair_sdk.video.containers import failing_as, muxer_for, open_input, open_output
from rebair_sdk.video.reading import Video

_HARMLESS_TAGS = {
    *("title", "artist", "album", "album_artist", "composer", "copyright", "genre", "description"),
    *("comment", "synopsis", "date", "creation_time", "language", "show", "filename", "mimetype"),
}
"""Makers name their tags for positions and serial numbers as they like, so the others all go."""
_PRIVATE_TAG = re.compile("location|gps|xyz|serial", re.I)
_APPLE_POSITION = "com.apple.quicktime.location.ISO6709"
_POSITION_IN_TEXT = re.compile(rb"GPS ?[(:]|latitude ?:|\$G[PN]RMC", re.I)
"""Drones and dashboard cameras write theirs into subtitles."""


class CopiedParts:
    """Chosen and tried before the work, so that nothing fails after it."""

    def __init__(self, video: Video, output: Path, keep_private: bool) -> None:
        self._video, self._keep_private, muxer = video, keep_private, muxer_for(output)
        with open_input(video.path) as file, failing_as(f"Cannot read the video {video.path}"):
            tags = [key for part in (file, *file.streams) for key in part.metadata]
            private = set() if keep_private else _subtitles_with_positions(file)
            self.left_out_private = not keep_private and bool(
                private or any(map(_PRIVATE_TAG.search, tags))
            )
            self._indices, lost = [], []
            for stream in file.streams:
                if stream.type == "data" or stream.index in private:
                    continue
                if stream.type != "video" and _fits(stream, muxer):
                    self._indices.append(stream.index)
                elif stream.type == "audio":
                    advice = "a .mkv file" if _fits(stream, "matroska") else "other sound"
                    raise RebairError(
                        f"{output} cannot hold the sound of {video.path} ({_codec(stream)}) "
                        f"unchanged: choose {advice}."
                    )
                elif stream.index != video.stream_in(file).index:
                    lost.append(f"{stream.type} ({_codec(stream)})")
        if lost:
            message = f"These tracks of {video.path} are left out of {output}: {', '.join(lost)}."
            warnings.warn(message, RebairWarning, stacklevel=3)
        if self._indices:
            with (
                failing_as(f"Cannot copy the sound or subtitles of {video.path} into {output}"),
                open_input(video.path) as file,
                open_output(None, muxer) as trial,
            ):
                for packet in self.add_to(trial, file):
                    trial.mux(packet)

    def add_to(self, target: OutputContainer, source: InputContainer) -> Iterator[av.Packet[Any]]:
        """Add the streams at once, and give their packets as they are asked for."""
        target.metadata.update(self.tags(source.metadata))
        if self._keep_private and _APPLE_POSITION in source.metadata:
            target.metadata.setdefault("location", source.metadata[_APPLE_POSITION])
        target.set_chapters(source.chapters())
        copies = {}
        for stream in (source.streams[index] for index in self._indices):
            copies[stream.index] = copy = target.add_stream_from_template(stream)
            copy.metadata.update(self.tags(stream.metadata))
            copy.disposition = stream.disposition
        return self._packets(source, copies)

    def tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        return {k: v for k, v in tags.items() if self._keep_private or k.lower() in _HARMLESS_TAGS}

    def _packets(
        self, source: InputContainer, copies: Mapping[int, Stream]
    ) -> Iterator[av.Packet[Any]]:
        for packet in source.demux([source.streams[index] for index in copies]) if copies else ():
            if packet.dts is None and packet.pts is None and not packet.size:
                continue
            start = round(self._video.start / packet.time_base)
            packet.pts, packet.dts = (
                None if time is None else time - start for time in (packet.pts, packet.dts)
            )
            packet.stream = copies[packet.stream_index]
            yield packet


def _codec(stream: Stream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


def _fits(stream: Stream, muxer: str) -> bool:
    try:
        with open_output(None, muxer) as trial:
            trial.add_stream_from_template(stream)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _subtitles_with_positions(file: InputContainer) -> set[int]:
    subtitles: Sequence[Stream] = file.streams.subtitles
    packets = file.demux(list(subtitles)) if subtitles else ()
    return {p.stream_index for p in packets if p.size and _POSITION_IN_TEXT.search(bytes(p))}
