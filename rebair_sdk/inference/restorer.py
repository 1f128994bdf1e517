"""The module that `wrap` returns."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from rebair_sdk.backbones.adaptation import Adaptation
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.errors import RebairError
from rebair_sdk.inference import addon_files
from rebair_sdk.inference.masks import Mask, read_mask
from rebair_sdk.inference.network import Network
from rebair_sdk.inference.network_runner import NetworkRunner
from rebair_sdk.inference.onnx_export import export_onnx
from rebair_sdk.inference.pipeline import Pipeline, PipelineOutput, unrefined
from rebair_sdk.inference.refining import refine
from rebair_sdk.inference.result import Result
from rebair_sdk.inference.tracking import Track
from rebair_sdk.io import ImageLike, Picture, as_picture, check_size
from rebair_sdk.io.normalization import Normalized
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.references.reading import (
    References,
    as_reference_lists,
    as_references,
    for_each_image,
    is_per_image,
)
from rebair_sdk.references.storage import Reference, ViewFormat
from rebair_sdk.utils.devices import DTYPES, Precision, computing_in, fastest_precision
from rebair_sdk.utils.files import PathLike
from rebair_sdk.utils.validation import check_finite, check_images, check_strength, checked_scale

_SMALLEST_SCALE = 0.25


class Restorer(nn.Module):
    """A frozen backbone and an add-on. Its parameters are the add-on's alone."""

    def __init__(
        self,
        backbone: Backbone,
        runner: NetworkRunner | None,
        addon_name: str,
        adaptation: Adaptation | None,
        precision: Precision | None,
    ) -> None:
        super().__init__()
        self.backbone, self.addon_name = backbone, addon_name
        # The runner is no module, so the matchers in its network do not become submodules.
        self._runner, self.addon = runner, runner.network.addon if runner else None
        self.adaptation = adaptation
        self._asked_precision = precision
        self._settled_on: torch.device | None = None
        backbone.request_precision(precision or "fp32")
        self.to(backbone.device).eval()

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def network(self) -> Network:
        """The matchers and the add-on, as a module of tensors alone."""
        if self._runner is None:
            raise RebairError("There is no network: this model was wrapped with addon=None.")
        return self._runner.network

    @property
    def matchers(self) -> tuple[Matcher, ...]:
        return tuple(filter(None, self.network.stage_matchers)) if self._runner else ()

    @property
    def matcher_names(self) -> tuple[str | None, ...]:
        """For each stage. None if it has no matcher."""
        matchers = self.network.stage_matchers if self._runner else []
        return tuple(matcher.label if matcher else None for matcher in matchers)

    @property
    def precision(self) -> Precision:
        """That of the add-on and the matchers."""
        return self._asked_precision or fastest_precision(self.device)

    @property
    def asked_precision(self) -> Precision | Literal["auto"]:
        return self._asked_precision or "auto"

    def add_feature_paths(self) -> None:
        """Give an image-space add-on paths into the backbone's features. They start at zero."""
        grown = self.network.addon.with_features(self.backbone.feature_channels)
        self.addon = self.network.addon = grown
        self.to(self.device)

    def forward(
        self,
        image: Tensor,
        references: References = None,
        scale: float | None = None,
        strength: float = 1,
        mask: Mask | None = None,
    ) -> Tensor:
        """Restore float N x C x H x W in 0..1 to float32 N x C x sH x sW, unclamped.

        References have any sizes, and batch 1 (shared) or N; or they are N lists, one for each
        image. `strength`, from 0 to 2, multiplies what they add. They stay out of where `mask`,
        1 or N x 1 x h x w at any size, is white. The result is on the image's device.
        """
        check_strength(strength)
        check_images(image, "The image")
        size, photos = self.output_size(image, scale), _photos(references, len(image))
        marked = None if mask is None else read_mask(mask, size_of(image), len(image))
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            batch = image.to(self.device, torch.float32)
            if not self.adaptation:
                output = self._restore(self.backbone, batch, photos, size, strength, marked)
                return output.image.to(image.device)
            masks = [None] if marked is None else marked.split(1)
            outputs = [
                self._restore(
                    self._adapted(one, own, scale), one, [own], size, strength, part
                ).image
                for one, own, part in zip(batch.split(1), photos, cycle(masks))
            ]
            return torch.cat(outputs).to(image.device)

    def prepare(self, references: References) -> list[Any]:
        """Read references once. Passed to later calls, they keep the work done on them too."""
        if is_per_image(references):
            return as_reference_lists(references, copy=True)
        return as_references(references, copy=True)

    @torch.no_grad()
    def network_inputs(
        self, image: Tensor, references: References, scale: float | None = None
    ) -> tuple[Tensor, ...]:
        """What `network` takes for the arguments of `forward`: whole images, references placed."""
        check_images(image, "The image")
        size, photos = self.output_size(image, scale), _photos(references, len(image))
        if not all(photos):
            raise RebairError("The network needs at least one reference for each image.")
        batch = image.to(self.device, torch.float32)
        view_format, restored = (
            ViewFormat(batch.shape[1] == 1, self.device),
            self.backbone.at_size(batch, size),
        )
        pipeline = Pipeline(self.backbone, self.network, batch, size, view_format)
        return pipeline.network_inputs(restored, pipeline.place(restored, photos)[0])[0]

    @torch.no_grad()
    def restore(
        self,
        image: ImageLike | Picture,
        references: References = None,
        scale: float | None = None,
        strength: float = 1,
        mask: Mask | None = None,
    ) -> Result:
        """Restore one picture: a path, a PIL image, an H x W x C array or a C x H x W tensor."""
        check_strength(strength)
        picture = as_picture(image, scale=self._scale(scale))
        size, (named,) = self.output_size(picture.colour, scale), for_each_image(references, 1)
        names, photos = [name for name, _ in named], [photo for _, photo in named]
        normalized, profile = Normalized(picture), None if picture.linear else picture.icc_profile
        mask = as_picture(mask, False) if isinstance(mask, str | os.PathLike) else mask
        marked = None if mask is None else read_mask(mask, size_of(picture.colour))
        colour = normalized.image.to(self.device)
        backbone = self._adapted(colour, photos, scale)
        outcome = self._restore(
            backbone, colour, [photos], size, strength, marked, profile, keeps_usage=True
        )
        check_finite(outcome.image, f"The result of {backbone.name}")
        held_back = "the strength is 0." if not strength else None
        if marked is not None and marked.float().mean() > 0.5:
            held_back = "the mask keeps references out of most of the picture, where it is white."
        sources = mask.originals if isinstance(mask, Picture) else ()
        return Result.of(picture, normalized, outcome, names, backbone.note, held_back, sources)

    def save_addon(self, folder: PathLike, notes: Mapping[str, str] | None = None) -> None:
        """Write a folder, or one file if the name ends in .safetensors. `notes` join its card."""
        if self.addon is None:
            raise RebairError("There is no add-on to save: this model was wrapped with addon=None.")
        addon_files.save(
            folder, self.addon, self.backbone, self.network.stage_matchers, notes or {}
        )

    def export_onnx(self, path: PathLike, size: Size | None = None, overwrite: bool = True) -> None:
        """Write `network` for results of one (height, width), or else of any multiples of 128."""
        export_onnx(self.network, path, size, overwrite)

    def __repr__(self) -> str:
        weights = sum(weight.numel() for weight in self.parameters())
        on_features = self.addon is not None and self.addon.feature_channels
        fields = {
            "backbone": f"{self.backbone.name} ({self.backbone.spec.architecture}, "
            f"x{self.backbone.scale}, {self.backbone.precision})",
            "addon": f"{self.addon_name} ({weights:,} parameters)" if self.addon else None,
            "split": "features" if on_features else "image",
            "matchers": ", ".join(filter(None, self.matcher_names)) or None,
            "quality": self.network.quality if self.addon else None,
            "adapt": type(self.adaptation).__name__ if self.adaptation else None,
            "precision": self.precision,
            "device": self.device,
        }
        return "Restorer(\n" + "".join(f"  {key}={value}\n" for key, value in fields.items()) + ")"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `.to()` and its kin call. Weights only move; a cast sets the precision instead."""
        probe, half = (
            fn(torch.zeros(1, dtype=t, device=self.device)) for t in (torch.float32, torch.half)
        )
        self.backbone.move_to(probe.device)
        for matcher in self.matchers:
            matcher.to(probe.device)
        for precision, dtype in DTYPES.items():
            if probe.dtype == half.dtype == dtype:
                self._asked_precision = precision
                self.backbone.request_precision(precision)
        if not self._asked_precision and self._settled_on != probe.device:
            self._settled_on = probe.device
            self.backbone.choose_precision()
        self.backbone.fast_precision = self.precision
        if self._runner:
            self._runner.reset()
            self.network.precision = self.precision
        return super()._apply(lambda tensor: tensor.to(probe.device), recurse)

    def output_size(self, image: Tensor, scale: float | None = None) -> Size:
        """The height and width that N x C x H x W would get."""
        size = scaled(size_of(image), self._scale(scale))
        check_size(size, "The result")
        return size

    def _scale(self, scale: float | None) -> float:
        return self.backbone.scale if scale is None else checked_scale(scale, _SMALLEST_SCALE)

    def _adapted(self, image: Tensor, photos: Sequence[Reference], scale: float | None) -> Backbone:
        if not self.adaptation:
            return self.backbone
        with torch.inference_mode(False), torch.enable_grad(), computing_in("fp32", self.device):
            # A grey model sees one colour at a time, and their mean would have less noise.
            is_grey = self.backbone.spec.channels == 1
            image = (
                (image[:, image.shape[1] // 2, None] if is_grey else to_rgb(image)).detach().clone()
            )
            references = _OnDemand(photos, self.device)
            return self.adaptation.adapt_for_scale(
                self.backbone, image, references, self._scale(scale)
            )

    def _restore(
        self,
        backbone: Backbone,
        images: Tensor,
        photos: Sequence[Sequence[Reference]],
        size: Size,
        strength: float,
        mask: Tensor | None = None,
        profile: bytes | None = None,
        keeps_usage: bool = False,
        track: Track | None = None,
    ) -> PipelineOutput:
        if not (self._runner and any(photos)):
            return unrefined(backbone.at_size(images, size), len(photos[0]))
        view_format = ViewFormat(images.shape[1] == 1, self.device, profile)
        pipeline = Pipeline(backbone, self.network, images, size, view_format, track)
        return refine(pipeline, self._runner, photos, strength, mask, keeps_usage)


def _photos(references: References, batch: int) -> list[list[Reference]]:
    return [[photo for _, photo in own] for own in for_each_image(references, batch)]


class _OnDemand(Sequence[Tensor]):
    """References as tensors, which are too large to hold all at once."""

    def __init__(self, photos: Sequence[Reference], device: torch.device) -> None:
        self._photos, self._device = sorted(photos, key=lambda photo: photo.order), device

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _OnDemand(self._photos[index], self._device)
        return to_rgb(self._photos[index].pixels(device=self._device))
