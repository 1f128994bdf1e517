"""A frozen model, ready to run."""

import copy
import hashlib
import math
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from rebair_sdk.backbones import splits, trial
from rebair_sdk.backbones.isolation import private_copy
from rebair_sdk.backbones.resizing import add_resized
from rebair_sdk.backbones.spec import BackboneSpec, Encoding, Split
from rebair_sdk.checks import is_finite
from rebair_sdk.config import Fingerprint
from rebair_sdk.errors import RebairError
from rebair_sdk.images import check_size
from rebair_sdk.pixels import (
    Size,
    mirror_to,
    pad_to,
    resize,
    round_up,
    scaled,
    size_of,
    to_grey,
    to_rgb,
)
from rebair_sdk.precision import Precision, computing_in, fast_precisions
from rebair_sdk.tiling import Region, Tile, add_blended, in_tiles_that_fit, tiles

_NEVER_TILED_PIXELS, _TILE_HALO = 256**2, 32
_TILE_BYTES = 256 * 2**20
"""Of the largest tensor that the model makes."""
_ROUNDING_SHARE = 10 ** (0.02 / 10) - 1
"""Of a result's squared error: what costs 0.02 dB."""


class _Lock:
    """A lock that lets its owner be copied: the copy gets a new one."""

    def __init__(self) -> None:
        self.held = threading.Lock()

    def __reduce__(self) -> Any:
        return _Lock, ()


class Backbone:
    """Runs a private copy of a model. Images are N x C x H x W in 0..1, and nothing is clamped."""

    def __init__(
        self, spec: BackboneSpec, name: str, device: torch.device, settings: Mapping[str, Any]
    ) -> None:
        spec = replace(spec, module=private_copy(spec.module).to(device, torch.float32))
        self.spec = spec if spec.scale else trial.discover(spec, device)
        self.name, self.device = name, device
        self._settings = dict(settings)
        self.precision: Precision = "fp32"
        self.fast_precision: Precision = "fp32"
        """That of the add-on and the matchers, in which an adaptation may train too."""
        self.note: str | None = None
        """What an adaptation did to this copy, for the user."""
        self.tile: int | Literal["auto"] | None = "auto"
        self._pixel_bytes: dict[int, int] = {}
        self._last_layer: str | None = None
        # Many models keep state between the lines of their forward pass.
        self._lock = _Lock()

    @property
    def module(self) -> nn.Module:
        return self.spec.module

    @property
    def scale(self) -> int:
        assert self.spec.scale
        return self.spec.scale

    @property
    def split(self) -> Split:
        if isinstance(self.spec.split, str):
            return splits.layer_split(self._run_padded, self.spec.split)
        return self.spec.split or splits.image_split(self._run)

    @cached_property
    def feature_channels(self) -> int:
        with torch.no_grad():
            image = trial.trial_image(self.spec.channels, 32, self.device)
            return self.encode(image).features.shape[1]

    def require_features(self, layer: str | None, channels: int | None, user: str) -> None:
        """Split at `layer` if no split is known yet, and check the features' width."""
        self.spec = replace(self.spec, split=self.spec.split or layer)
        if self.feature_channels != channels:
            raise RebairError(
                f"{user} needs features of {channels} channels, "
                f"but {self.name} is split where there are {self.feature_channels}."
            )

    def output_size(self, image: Tensor, wanted: Size | None = None) -> Size:
        """`wanted` if the model can make any size, and otherwise what its scale gives."""
        return wanted if wanted and self.spec.any_scale else scaled(size_of(image), self.scale)

    def __call__(self, image: Tensor, size: Size | None = None) -> Tensor:
        """The model's own output, of `output_size(image, size)`.

        A grey image stays grey, and a grey model restores each colour on its own.
        """
        return self.at_size(image, self.output_size(image, size))

    def at_size(self, image: Tensor, size: Size) -> Tensor:
        """The model's output, resized to `size` a tile at a time: a larger one is never held."""
        if image.shape[1] > self.spec.channels:
            return torch.cat([self.at_size(colour, size) for colour in image.split(1, dim=1)], 1)
        if image.shape[1] < self.spec.channels:
            return to_grey(self.at_size(to_rgb(image), size))
        return in_tiles_that_fit(partial(self._run_tiled, image, size), self.tile_side(image, size))

    def tile_side(self, image: Tensor, size: Size) -> int:
        """In pixels of the image, for an output of `size`. Its longer side if it needs no tiles."""
        own = size_of(image)
        if self.tile != "auto":
            return min(self.tile or max(own), max(own))
        if math.prod(own) <= _NEVER_TILED_PIXELS:
            return max(own)
        zoom = math.ceil(self.output_size(image, size)[0] / own[0])
        if zoom not in self._pixel_bytes:
            with self._lock.held, computing_in("fp32", self.device):
                measure = partial(trial.bytes_per_pixel, self._run_padded, self.spec, zoom)
                self._pixel_bytes[zoom] = in_tiles_that_fit(partial(measure, self.device), 64)
        # Tiles change what a model with a wider view does, so it is spared them for longer.
        allowed = _TILE_BYTES * (2 if self.spec.tileable else 4)
        if math.prod(own) * self._pixel_bytes[zoom] <= allowed:
            return max(own)
        return max(math.isqrt(_TILE_BYTES // self._pixel_bytes[zoom]), 4 * _TILE_HALO)

    def encode(self, image: Tensor, size: Size | None = None) -> Encoding:
        with self._running():
            return self.split.encode(self.module, image, self.output_size(image, size))

    def decode(self, features: Tensor, context: Any) -> Tensor:
        with computing_in("fp32", self.device):
            return self.split.decode(self.module, features.float(), context)

    def trainable_copy(self, parameters: Collection[str]) -> Self:
        """A backbone for an adaptation to train, with clones of the named parameters."""
        if unknown := set(parameters) - dict(self.module.named_parameters()).keys():
            raise RebairError(f"{self.name} has no parameter '{min(unknown)}' to adapt.")
        twin = copy.copy(self)
        twin.spec = replace(self.spec, module=private_copy(self.module, set(parameters)))
        twin._lock = _Lock()
        return twin

    def move_to(self, device: torch.device) -> None:
        self.module.to(device)
        self.device = device

    def request_precision(self, precision: Precision) -> None:
        """Compute in `precision` if the plugin calls it safe. The last layer stays in float32."""
        self.precision, self._last_layer = "fp32", None
        if precision == "fp32" or precision not in self.spec.precisions:
            return
        split = self.spec.split
        if split is None or isinstance(split, str):
            self._last_layer = split or trial.last_layer(self.spec, self.device)
            if self._last_layer is None:
                return
        self.precision = precision

    @torch.no_grad()
    def choose_precision(self) -> None:
        """Take the first fast type that changes next to nothing on a trial photo."""
        self.request_precision("fp32")
        if candidates := [p for p in fast_precisions(self.device) if p in self.spec.precisions]:
            photo = trial.trial_photo(self.spec.channels, self.device)
            exact, best_psnr = self(photo), 40 if self.scale < 3 else 37
            allowed = _ROUNDING_SHARE * 10 ** (-best_psnr / 10)
            for precision in candidates:
                self.request_precision(precision)
                with self._running():
                    error = self._run(self.module, photo, size_of(exact)) - exact
                if to_grey(error).square().mean() < allowed:
                    return
            self.request_precision("fp32")

    def fingerprint(self) -> Fingerprint:
        """Ignores names and order, so that each way to load a model gives the same."""
        weights = [weight.detach().cpu() for weight in self.module.parameters()]

        settings = [repr(setting).encode() for setting in self._settings.items()]
        values = [hashlib.sha256(weight.half().numpy().tobytes()).digest() for weight in weights]

        def digest(parts: list[bytes]) -> str:
            return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]

        return Fingerprint(
            name=self.name,
            scale=self.scale,
            shapes=digest([str(tuple(weight.shape)).encode() for weight in weights]),
            weights=digest(values + settings),
        )

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._lock.held, computing_in(self.precision, self.device):
            yield

    def _run(self, module: nn.Module, image: Tensor, size: Size) -> Tensor:
        last = self._last_layer
        with splits.float32_from(module.get_submodule(last)) if last else nullcontext():
            return self._run_padded(module, image, size).float()

    def _run_padded(self, module: nn.Module, image: Tensor, size: Size) -> Tensor:
        spec, own = self.spec, size_of(image)
        pad, extra = (mirror_to, 1) if spec.padding == "symmetric" else (pad_to, 0)
        height, width = (max((max(own) if spec.square else n) + extra, spec.min_size) for n in own)
        # Cloned, because some models normalise their input in place.
        padded = pad(image.clone(), round_up((height, width), spec.size_multiple))
        padded_size = Region(0, 0, *size_of(padded)).rescaled(own, size).size
        output = spec.call(module, padded, padded_size)
        if output.shape[2] < size[0] or output.shape[3] < size[1]:
            raise RebairError(
                f"{self.name} turned {own} pixels into {size_of(output)}, where {size} was due."
            )
        return Region(0, 0, *size).of(output)

    def _run_tiled(self, image: Tensor, size: Size, side: int) -> Tensor:
        own, made = size_of(image), self.output_size(image, size)
        if max(own) <= side:
            check_size(made, f"Without tiles, the output of {self.name}")
            return resize(self._run_safely(image, made), size)
        output = image.new_zeros(*image.shape[:2], *size)
        feather = max(_TILE_HALO // 4 * made[0] // own[0], 1)
        add = add_blended if made == size else partial(add_resized, whole=made)
        for tile in tiles(own, side, _TILE_HALO, max(self.spec.size_multiple, 16), "backbone"):
            enlarged = Tile(*(region.rescaled(own, made) for region in tile))
            part = self._run_safely(tile.region.of(image), enlarged.region.size)
            add(output, part, enlarged, feather)
        return output

    def _run_safely(self, image: Tensor, size: Size) -> Tensor:
        with self._running():
            output = self._run(self.module, image, size)
            if self.precision == "fp32" or is_finite(output):
                return output
            with computing_in("fp32", self.device):
                return self._run(self.module, image, size)
