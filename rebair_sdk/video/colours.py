"""Between a video's pixels and RGB in 0..1.

FFmpeg only resamples the chroma here, since its own conversion to deep RGB is 0.4% too dark.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from av import VideoFrame
from av.video.reformatter import Interpolation
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.io.colour_spaces import profile_for_codes
from rebair_sdk.io.picture import to_planes
from rebair_sdk.ops import Size, pad_to, round_up, size_of, to_rgb

# All by their numbers in ITU-T H.273.
_RGB, _BT709, _UNSTATED, _RESERVED, _BT601 = 0, 1, 2, 3, 6
_RED_AND_BLUE_IN_LUMA = {
    1: (0.2126, 0.0722),
    4: (0.3, 0.11),
    **dict.fromkeys((5, 6), (0.299, 0.114)),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_HDR_CURVES = {16: "PQ", 18: "HLG"}
_WIDE_PRIMARIES, _SRGB_CURVE = (9, 11, 12), 13
_LIMITED, _FULL = 1, 2
_RESAMPLING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND


class Colours(NamedTuple):
    """How a video's numbers are to be read, and how its result's are written."""

    matrix: int
    range: int
    primaries: int
    curve: int
    bits: int
    """8, or 10 for anything deeper."""
    chroma: str
    """420, 422 or 444."""
    is_grey: bool

    @classmethod
    def of(cls, frame: VideoFrame, name: str) -> Self:
        if frame.color_trc in _HDR_CURVES or frame.side_data.get("DOVI_METADATA"):
            raise RebairError(
                f"{name} is HDR ({_HDR_CURVES.get(frame.color_trc, 'Dolby Vision')}), which the "
                "models were not trained on: export it as SDR first."
            )
        layout, matrix = frame.format, frame.colorspace
        is_grey = layout.name.startswith(("gray", "ya", "mono"))
        if _is_rgb(frame) or matrix in (_RGB, _UNSTATED, _RESERVED):
            # Players guess by the size, so the enlarged result has to state their guess.
            is_hd = frame.width >= 1280 or frame.height > 576
            matrix = _BT709 if is_hd or _is_rgb(frame) else _BT601
        if matrix not in _RED_AND_BLUE_IN_LUMA:
            raise RebairError(
                f"{name} has the colour matrix {matrix}, which is not supported: "
                "export it as BT.709 first."
            )
        is_full = frame.color_range == _FULL or layout.name.startswith("yuvj")
        is_full = is_full or (is_grey and frame.color_range != _LIMITED)
        across, down = 4 // layout.chroma_width(4), 4 // layout.chroma_height(4)
        return cls(
            matrix,
            _FULL if is_full and not _is_rgb(frame) else _LIMITED,
            frame.color_primaries or _UNSTATED,
            frame.color_trc or _UNSTATED,
            10 if layout.components[0].bits > 8 else 8,
            "420" if is_grey else {(1, 1): "444", (2, 1): "422"}.get((across, down), "420"),
            is_grey,
        )

    @property
    def profile(self) -> bytes | None:
        """What references are converted to. The add-on's relighting covers smaller differences."""
        if self.primaries not in _WIDE_PRIMARIES:
            return None
        return profile_for_codes(self.primaries, _SRGB_CURVE, self.is_grey, "The video")

    @property
    def pixel_format(self) -> str:
        return self._format(self.chroma)

    def stored_size(self, size: Size) -> Size:
        """Halved chroma needs even sides."""
        return size if self.chroma == "444" else round_up(size, 2)

    def to_image(self, frame: VideoFrame, size: Size) -> Tensor:
        """1 x C x h x w. A frame of another `size`, as in a recorded call, is resized."""
        if _is_rgb(frame):
            if self.bits == 8:
                return to_planes(_resampled(frame, "rgb24", size).to_ndarray())
            green, blue, red = self._planes(_resampled(frame, "gbrp10le", size))
            return torch.from_numpy(np.stack([red, green, blue]).astype(np.float32))[None] / 1023
        layout = ("gray" if self.bits == 8 else "gray10le") if self.is_grey else self._format("444")
        planes = np.stack(self._planes(_resampled(frame, layout, size))).astype(np.float32)
        zero, span = (part[: len(planes)] for part in self._levels(torch.device("cpu")))
        values = (torch.from_numpy(planes) - zero) / span
        if not self.is_grey:
            values = torch.tensordot(self._from_rgb().inverse(), values, 1)
        return values.clamp(0, 1)[None]

    def to_frame(self, image: Tensor) -> VideoFrame:
        """From 1 x C x H x W. An odd side may get its last row or column twice."""
        image = pad_to(to_rgb(image).clamp(0, 1), self.stored_size(size_of(image)))[0]
        zero, span = self._levels(image.device)
        # Not a matrix product, which a GPU may round to TF32.
        values = (self._from_rgb().to(image)[..., None, None] * image).sum(1) * span + zero
        values = values.round().clamp(0, 2**self.bits - 1).short().cpu()
        frame = VideoFrame(image.shape[2], image.shape[1], self._format("444"))
        for plane, content in zip(self._planes(frame), values.numpy(), strict=True):
            plane[:] = content
        frame.colorspace, frame.color_range = self.matrix, self.range
        return _resampled(frame, self.pixel_format, size_of(image[None]))

    def _format(self, chroma: str) -> str:
        return f"yuv{chroma}p" + ("" if self.bits == 8 else "10le")

    def _planes(self, frame: VideoFrame) -> list[np.ndarray]:
        """Views of the frame's own memory."""
        kind = np.uint8 if self.bits == 8 else np.dtype("<u2")
        planes = (np.frombuffer(plane, kind) for plane in frame.planes)  # type: ignore[call-overload]
        return [plane.reshape(frame.height, -1)[:, : frame.width] for plane in planes]

    def _levels(self, device: torch.device) -> Tensor:
        """2 x 3 x 1 x 1: the numbers for black and no colour, and the span of each plane."""
        step, top = 2 ** (self.bits - 8), 2**self.bits - 1
        limited = [[16 * step, 128 * step, 128 * step], [219 * step, 224 * step, 224 * step]]
        levels = [[0, 128 * step, 128 * step], [top] * 3] if self.range == _FULL else limited
        return torch.tensor(levels, dtype=torch.float32, device=device)[..., None, None]

    def _from_rgb(self) -> Tensor:
        red, blue = _RED_AND_BLUE_IN_LUMA[self.matrix]
        luma, unit = torch.tensor([red, 1 - red - blue, blue]), torch.eye(3)
        differences = (unit[2] - luma) / (2 - 2 * blue), (unit[0] - luma) / (2 - 2 * red)
        return torch.stack([luma, *differences])


def _is_rgb(frame: VideoFrame) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def _resampled(frame: VideoFrame, layout: str, size: Size) -> VideoFrame:
    if not _is_rgb(frame) and frame.colorspace in (_RGB, _RESERVED):
        frame.colorspace = _UNSTATED  # A wrong tag, which FFmpeg would refuse.
    # Stating the range keeps it as it is.
    kept = frame.color_range or (_FULL if frame.format.name.startswith("yuvj") else None)
    return frame.reformat(
        *size[::-1],
        layout,
        interpolation=_RESAMPLING,
        src_color_range=kept,
        dst_color_range=kept,
        threads=1,
    )
