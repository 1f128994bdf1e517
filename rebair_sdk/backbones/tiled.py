"""Running a model on an image that is too large for one pass."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rebair_sdk.backbones.frozen import FrozenModel
from rebair_sdk.backbones.mixed_precision import in_precision
from rebair_sdk.backbones.resizing import add_resized
from rebair_sdk.backbones.trial import trial_image
from rebair_sdk.io import check_size
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import Tile, add_blended, in_tiles_that_fit, tiles
from rebair_sdk.utils.validation import is_finite

NEVER_TILED_PIXELS = 256**2
"""Any model takes this many, so its memory need not be measured."""
HALO = 32
"""Input pixels of context on each side of a tile."""
TILE_BYTES = 256 * 2**20
"""Of the largest tensor that the model makes for a tile."""
_GRID = 16
"""Tiles start at multiples of this, so that strided layers see the grid of the whole image."""
_MEASURED_SIDE = 64


def side_for_memory(model: FrozenModel, size: Size, pixel_bytes: int) -> int:
    """The side of the tiles for an input of `size`, or its longer side if it needs none."""
    # Tiles change what a model with a wider view does, so it is spared them for longer.
    if math.prod(size) * pixel_bytes <= TILE_BYTES * (2 if model.spec.tileable else 4):
        return max(size)
    return max(math.isqrt(TILE_BYTES // pixel_bytes), 4 * HALO)


def side_for_max_size(model: FrozenModel, size: Size) -> int:
    """Likewise, so that no tile with its halo is larger than the model takes."""
    most = model.spec.max_size
    if most is None or max(size) <= most or not model.spec.tileable:
        return max(size)
    return most - 2 * _halo(model)


def run_tiled(model: FrozenModel, image: Tensor, size: Size, side: int) -> Tensor:
    """The model's output, resized to `size` a tile at a time: a larger one is never held."""
    spec, own, made = model.spec, size_of(image), model.output_size(image, size)
    if max(own) <= side or (spec.max_size and not spec.tileable):
        check_size(made, f"Without tiles, the output of {spec.architecture}")
        return resize(_run_without_overflow(model, image, made), size)
    output = image.new_zeros(*image.shape[:2], *size)
    halo, grid = _halo(model), 1 if spec.max_size else max(spec.size_multiple, _GRID)
    feather = max(halo // 4 * made[0] // own[0], 1)
    add = add_blended if made == size else partial(add_resized, whole=made)
    for tile in tiles(own, side, halo, grid, "backbone"):
        enlarged = Tile(*(region.rescaled(own, made) for region in tile))
        part = _run_without_overflow(model, tile.region.of(image), enlarged.region.size)
        add(output, part, enlarged, feather)
    return output


@torch.no_grad()
def bytes_per_pixel(model: FrozenModel, zoom: int) -> int:
    """The size of the largest tensor that the model makes, for each pixel of its input."""
    spec, exact = model.spec, in_precision(model, "fp32")

    def measure(side: int) -> int:
        side = min(max(side, spec.min_size, spec.size_multiple), spec.max_size or 2**16)
        with _LargestTensor() as largest:
            exact(trial_image(spec.channels, side, model.device), (side * zoom, side * zoom))
        return largest.bytes // side**2

    # Scripted modules hide their calls: assume 16 channels at the output, or 64 at the input.
    return max(in_tiles_that_fit(measure, _MEASURED_SIDE), 4 * 16 * zoom**2, 4 * 64)


def _halo(model: FrozenModel) -> int:
    return min(HALO, model.spec.max_size // 4) if model.spec.max_size else HALO


def _run_without_overflow(model: FrozenModel, image: Tensor, size: Size) -> Tensor:
    output = model(image, size)
    if model.precision == "fp32" or is_finite(output):
        return output
    return in_precision(model, "fp32")(image, size)


class _LargestTensor(TorchFunctionMode):
    bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.bytes = max(self.bytes, result.numel() * result.element_size())
        return result
