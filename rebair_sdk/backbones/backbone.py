"""A frozen model, ready for images of any size."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from rebair_sdk.backbones import mixed_precision, tiled
from rebair_sdk.backbones.fingerprint import Fingerprint, fingerprint_of
from rebair_sdk.backbones.frozen import CopyableLock, FrozenDecoder, FrozenEncoder, FrozenModel
from rebair_sdk.backbones.isolation import private_copy
from rebair_sdk.backbones.spec import BackboneSpec, Encoding
from rebair_sdk.backbones.trial import TRIAL_SIDE, trial_image
from rebair_sdk.errors import RebairError
from rebair_sdk.ops.colour import to_grey, to_rgb
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import in_tiles_that_fit
from rebair_sdk.utils.devices import Precision


class Backbone:
    """Runs a private copy of a model. Images are N x C x H x W in 0..1, and nothing is clamped."""

    def __init__(self, model: FrozenModel, name: str, settings: Mapping[str, Any]) -> None:
        self._model, self.name, self._settings = model, name, dict(settings)
        self.fast_precision: Precision = "fp32"
        """That of the add-on and the matchers, in which an adaptation may train too."""
        self.note: str | None = None
        """What an adaptation did to this copy, for the user."""
        self.tile: int | Literal["auto"] | None = "auto"
        self._pixel_bytes: dict[int, int] = {}

    @property
    def spec(self) -> BackboneSpec:
        return self._model.spec

    @property
    def module(self) -> nn.Module:
        return self.spec.module

    @property
    def scale(self) -> int:
        return self._model.scale

    @property
    def device(self) -> torch.device:
        return self._model.device

    @property
    def precision(self) -> Precision:
        return self._model.precision

    @property
    def encoder(self) -> FrozenEncoder:
        """`features, context = encoder(image)`. Its `repr` names the code that it runs."""
        return FrozenEncoder(self._model)

    @property
    def decoder(self) -> FrozenDecoder:
        """`decoder(features, context)` is the model's output, if the features are unchanged."""
        return FrozenDecoder(self._model)

    def encode(self, image: Tensor, size: Size | None = None) -> Encoding:
        return self.encoder(image, size)

    def decode(self, features: Tensor, context: Any) -> Tensor:
        return self.decoder(features, context)

    @cached_property
    def feature_channels(self) -> int:
        with torch.no_grad():
            image = trial_image(self.spec.channels, TRIAL_SIDE, self.device)
            return self.encode(image).features.shape[1]

    def require_features(self, layer: str | None, channels: int | None, user: str) -> None:
        """Split at `layer` if no split is known yet, and check the features' width."""
        self._model = replace(self._model, spec=replace(self.spec, split=self.spec.split or layer))
        if self.feature_channels != channels:
            raise RebairError(
                f"{user} needs features of {channels} channels, "
                f"but {self.name} is split where there are {self.feature_channels}."
            )

    def __call__(self, image: Tensor, size: Size | None = None) -> Tensor:
        """The model's own output: of `size` if it can make any, and otherwise at its scale.

        A grey image stays grey, and a grey model restores each colour on its own.
        """
        return self.at_size(image, self._model.output_size(image, size))

    def at_size(self, image: Tensor, size: Size) -> Tensor:
        """The model's output, resized to `size`."""
        if image.shape[1] > self.spec.channels:
            return torch.cat([self.at_size(colour, size) for colour in image.split(1, dim=1)], 1)
        if image.shape[1] < self.spec.channels:
            return to_grey(self.at_size(to_rgb(image), size))
        run = partial(tiled.run_tiled, self._model, image, size)
        return in_tiles_that_fit(run, self.tile_side(image, size))

    def tile_side(self, image: Tensor, size: Size) -> int:
        """In pixels of the image, for an output of `size`. Its longer side if it needs no tiles."""
        model, own = self._model, size_of(image)
        if self.tile is None:
            return max(own)
        most = tiled.side_for_max_size(model, own)
        if self.tile != "auto":
            return min(self.tile, most)
        if math.prod(own) <= tiled.NEVER_TILED_PIXELS:
            return most
        zoom = math.ceil(model.output_size(image, size)[0] / own[0])
        if zoom not in self._pixel_bytes:
            self._pixel_bytes[zoom] = tiled.bytes_per_pixel(model, zoom)
        return min(tiled.side_for_memory(model, own, self._pixel_bytes[zoom]), most)

    def trainable_copy(self, parameters: Collection[str]) -> Self:
        """A backbone for an adaptation to train, with clones of the named parameters."""
        if unknown := set(parameters) - dict(self.module.named_parameters()).keys():
            raise RebairError(f"{self.name} has no parameter '{min(unknown)}' to adapt.")
        spec = replace(self.spec, module=private_copy(self.module, set(parameters)))
        twin = copy.copy(self)
        twin._model = replace(self._model, spec=spec, lock=CopyableLock())
        return twin

    def move_to(self, device: torch.device) -> None:
        self.module.to(device)
        self._model = replace(self._model, device=device)

    def request_precision(self, precision: Precision) -> None:
        """Compute in `precision` if the plugin calls it safe. The last layer stays in float32."""
        self._model = mixed_precision.in_precision(self._model, precision)

    def choose_precision(self) -> None:
        """Take the first fast type that changes next to nothing on a trial photo."""
        self._model = mixed_precision.in_fastest_precision(self._model)

    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.module, self.name, self.scale, self._settings)
