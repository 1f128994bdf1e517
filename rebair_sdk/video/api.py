"""From a video file to restored frames, or to another file."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from av import VideoFrame
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.inference.masks import Mask
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.ops.sizes import Size
from rebair_sdk.references.reading import References
from rebair_sdk.utils.files import PathLike, as_path, check_can_write, check_not_originals, sole_use
from rebair_sdk.video.copying import CopiedParts
from rebair_sdk.video.parts import Parts, encoder_for
from rebair_sdk.video.reading import Frame, Video
from rebair_sdk.video.restoring import FrameRestorer, Restored

_LONGEST_SIDE, _MOST_PIXELS = 16384, 8192 * 4352
"""What H.264 can hold."""


class VideoResult(NamedTuple):
    path: Path
    size: Size
    """The height and width, upright."""
    frames: int
    resumed_at: int
    """So many frames came from an earlier run. The next two count only the others."""
    shots: int
    use: float
    """The share of the picture that references reached, on average."""
    left_out_private: bool


def restore_frames(
    restorer: Restorer,
    video: PathLike,
    references: References = None,
    scale: float | None = None,
    strength: float = 1,
    mask: Mask | None = None,
) -> Iterator[Frame]:
    """The restored frames of a file, unclamped. Only a few are in memory at a time."""
    source = Video(video)
    size, profile = _output_size(restorer, source, scale), source.colours.profile
    restore = FrameRestorer(restorer, references, size, strength, mask, profile)
    return (
        replace(frame, image=restored.image.cpu(), is_cut=restored.is_cut)
        for frame, restored in _paired(restore, source.frames())
    )


def restore_video(
    restorer: Restorer,
    video: PathLike,
    output: PathLike,
    references: References = None,
    scale: float | None = None,
    strength: float = 1,
    mask: Mask | None = None,
    *,
    keep_private: bool = False,
    overwrite: bool = False,
    stamp: str = "",
    progress: Callable[[int, int], None] | None = None,
) -> VideoResult:
    """Write the restored video with its sound. `output` appears only once it is whole.

    Until then the frames are kept in the folder `output`.unfinished. A later call goes on from
    there if it has the same `stamp`: a text that stands for the input, the references and the
    settings. `progress` is told how many of how many frames are done.
    """
    source, output = Video(video), as_path(output)
    size, colours = _output_size(restorer, source, scale), source.colours
    _check_output(source, output, size, overwrite)
    restore = FrameRestorer(restorer, references, size, strength, mask, colours.profile)
    copied = CopiedParts(source, output, keep_private)
    # Decoding costs little, and finds a damaged frame before hours of work rather than after.
    times = np.fromiter(((time, length) for _, time, length in source.timed()), (np.int64, 2))
    parts = Parts(source, output, times, max(size) / max(source.size), stamp)
    shots, use = 0, 0.0

    def encodable(first: int) -> Iterator[VideoFrame]:
        nonlocal shots, use
        for frame, restored in _paired(restore, source.frames(first)):
            shots, use = shots + restored.is_cut, use + restored.use
            if frame.index >= len(times):
                break
            yield colours.to_frame(source.orientation.stored(restored.image))
            if progress:
                progress(frame.index + 1, len(times))

    with sole_use(parts.folder):
        parts.resume(overwrite)
        resumed_at = parts.done
        try:
            if progress:
                progress(resumed_at, len(times))
            parts.write(encodable(resumed_at))
        except BaseException:
            if parts.done > resumed_at:
                with suppress(RebairError):  # On a full disk, the parts alone have to do.
                    parts.join(parts.preview, copied, replace=True)
            raise
        if parts.done != len(times):
            raise RebairError(f"The video {source.path} changed while it was being restored.")
        parts.join(output, copied, overwrite)
        parts.remove()
    with suppress(OSError):
        parts.folder.rmdir()
    use /= max(len(times) - resumed_at, 1)
    return VideoResult(output, size, len(times), resumed_at, shots, use, copied.left_out_private)


def _output_size(restorer: Restorer, video: Video, scale: float | None) -> Size:
    shape = video.orientation.upright(torch.empty(1, 1, *video.size, device="meta"))
    return restorer.output_size(shape, scale)


def _check_output(video: Video, output: Path, size: Size, overwrite: bool) -> None:
    encoder_for(video, output)
    check_not_originals([output], [video.path])
    if output.exists() and not (overwrite and output.is_file()):
        raise RebairError(f"{output} exists already, and was left as it is.")
    if max(size) > _LONGEST_SIDE or size[0] * size[1] > _MOST_PIXELS:
        raise RebairError(
            f"{video.path} would become {size[1]}x{size[0]}, which is beyond 8K and more than a "
            "video file can hold: choose a smaller scale."
        )
    check_can_write(output)


def _paired(restore: FrameRestorer, frames: Iterator[Frame]) -> Iterator[tuple[Frame, Restored]]:
    """Not by `tee`, which keeps dozens of frames alive."""
    waiting: deque[Frame] = deque()

    def images() -> Iterator[Tensor]:
        for frame in frames:
            waiting.append(frame)
            yield frame.image

    for restored in restore(images()):
        yield waiting.popleft(), restored
