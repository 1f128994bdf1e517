"""Opening files with FFmpeg, which would otherwise take names for URLs and follow playlists."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.io.folders import VIDEO_MUXERS

_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,yuv4mpegpipe"
"""Those that read the one file and no other."""
_TRANSPORT_PACKETS = (188, 192, 204)
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def muxer_for(path: Path) -> str:
    if (muxer := VIDEO_MUXERS.get(path.suffix.lower())) is None:
        endings = ", ".join(VIDEO_MUXERS)
        raise RebairError(f"Cannot write a video as {path}: end its name in one of {endings}.")
    return muxer


def open_input(path: Path) -> InputContainer:
    limits = {"protocol_whitelist": "file", "format_whitelist": _DEMUXERS}
    try:
        return av.open(_url(path), container_options=limits)
    except av.FFmpegError as error:
        raise RebairError(
            f"Cannot read the video {path}: it is cut off, damaged, or not a video of a known "
            "format."
        ) from error


@contextmanager
def open_output(path: Path | None, muxer: str, **options: str) -> Iterator[OutputContainer]:
    """Without a `path`, it is a trial that keeps nothing."""
    url = _url(path) if path else f"file:{os.devnull}"
    file = av.open(url, "w", muxer, container_options=options)
    try:
        yield file
    except BaseException:
        with suppress(av.FFmpegError):
            file.close()
        raise
    file.close()


@contextmanager
def failing_as(action: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        cause = (error.strerror or first_line(error)).lower()
        raise RebairError(f"{action}: {cause}.") from error


def is_cut_off(file: InputContainer, path: Path) -> bool:
    """By what the file says of itself. FFmpeg takes an early end for the true one."""
    size = path.stat().st_size
    with path.open("rb") as raw:
        start = raw.read(4096)
    if file.format.name == "mpegts":
        return all(size % packet for packet in _TRANSPORT_PACKETS)
    if file.format.name == "asf" and (at := start.find(_ASF_FILE_PROPERTIES)) > 0:
        is_broadcast = int.from_bytes(start[at + 88 : at + 89]) & 1
        return not is_broadcast and size < int.from_bytes(start[at + 40 : at + 48], "little")
    if start.startswith(b"RIFF"):
        stated = int.from_bytes(start[4:8], "little")
        return stated != 2**32 - 1 and size < stated + 8
    if (segment := start.find(b"\x18\x53\x80\x67")) > 0 and start.startswith(b"\x1a\x45\xdf\xa3"):
        # Matroska's numbers say their own width by leading zeros. All ones is a live recording.
        width = 9 - int.from_bytes(start[segment + 4 : segment + 5]).bit_length()
        end, unknown = segment + 4 + width, 2 ** (7 * width) - 1
        stated = int.from_bytes(start[segment + 4 : end]) & unknown
        return stated != unknown and size < end + stated
    last = (s.index_entries[-1] for s in file.streams if len(s.index_entries))
    return any(entry.pos + entry.size > size for entry in last)


def _url(path: Path) -> str:
    return f"file:{path.absolute()}"
