"""Calling a model as its spec says: padding and pixel range on the way in, and on the way out."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from rebair_sdk.backbones.spec import BackboneSpec
from rebair_sdk.errors import RebairError
from rebair_sdk.ops.padding import mirror_to, pad_to
from rebair_sdk.ops.sizes import Size, round_up, size_of
from rebair_sdk.ops.tiling import Region


def call_model(spec: BackboneSpec, image: Tensor, size: Size) -> Tensor:
    """N x C x h x w in 0..1 to N x C x `size` in 0..1."""
    return postprocess(
        spec, picture_in(spec.call(spec.module, *preprocess(spec, image, size))), size
    )


def preprocess(spec: BackboneSpec, image: Tensor, size: Size) -> tuple[Tensor, Size]:
    """A padded copy of the image in the model's range, and the size of the output for that."""
    own = size_of(image)
    if spec.max_size and max(own) > spec.max_size:
        raise RebairError(
            f"{spec.architecture} takes at most {spec.max_size}x{spec.max_size} pixels at once, "
            f"not {own[1]}x{own[0]}: crop or resize the image."
        )
    low, high = spec.pixel_range or (0, 1)
    # Always a copy, because some models normalise their input in place.
    image = image.clone() if (low, high) == (0, 1) else image * (high - low) + low
    pad, extra = (mirror_to, 1) if spec.padding == "symmetric" else (pad_to, 0)
    height, width = (max((max(own) if spec.square else n) + extra, spec.min_size) for n in own)
    padded = pad(image, round_up((height, width), spec.size_multiple))
    return padded, Region(0, 0, *size_of(padded)).rescaled(own, size).size


def postprocess(spec: BackboneSpec, output: Tensor, size: Size) -> Tensor:
    """The model's output without the padding, in float32 and 0..1."""
    output = cropped(output, size, f"The output of {spec.architecture}").float()
    low, high = spec.output_range or spec.pixel_range or (0, 1)
    return output if (low, high) == (0, 1) else (output - low) / (high - low)


def cropped(planes: Tensor, size: Size, name: str) -> Tensor:
    if planes.ndim != 4 or planes.shape[2] < size[0] or planes.shape[3] < size[1]:
        raise RebairError(
            f"{name} has the shape {tuple(planes.shape)}, where N x C x {size[0]} x {size[1]} "
            "was due."
        )
    return Region(0, 0, *size).of(planes)


def picture_in(output: Any) -> Tensor:
    """What a model returned or, if that is a container, the one largest picture in it."""
    if isinstance(output, Tensor):
        return output
    pictures = sorted(_pictures(output), key=Tensor.numel, reverse=True)
    largest = [picture for picture in pictures if picture.numel() == pictures[0].numel()]
    if len(largest) != 1:
        raise RebairError(
            f"The model returns a {type(output).__name__} with {len(largest)} pictures of full "
            "size: wrap a BackboneSpec whose call= returns the right one."
        )
    return largest[0]


def _pictures(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        if output.ndim == 4 and output.shape[1] in (1, 3) and output.is_floating_point():
            yield output
    elif isinstance(output, Mapping):
        yield from _pictures(list(output.values()))
    elif isinstance(output, tuple | list):
        for part in output:
            yield from _pictures(part)
    elif is_dataclass(output):
        yield from _pictures(vars(output))
