"""The stages in sequence."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.reference_batch import CELL, ReferenceBatch
from rebair_sdk.ops.resizing import cell_size
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.refiner.aligner import STRIDE, Alignment
from rebair_sdk.refiner.aligning_stage import AligningStage
from rebair_sdk.refiner.config import AddonConfig, AligningStageConfig
from rebair_sdk.refiner.inputs import MatchedReferences, RefinerInput
from rebair_sdk.refiner.stage import Stage
from rebair_sdk.utils.devices import Precision, computing_in

FindMatches = Callable[[int, Tensor], MatchedReferences | None]
"""Given a stage's number and the images to match against. None if that stage has no matcher."""


class RefinerOutput(NamedTuple):
    images: list[Tensor]
    """After each stage: N x 3 x H x W, unclamped."""
    usage: Tensor
    """R x 1 x H x W: how far each reference was used. Those of one image add up to 1 at most."""
    alignments: list[Alignment]
    """Of the stages that align for themselves."""

    @property
    def image(self) -> Tensor:
        return self.images[-1]


class Addon(nn.Module):
    """`feature_channels` gives it paths into and out of the backbone's features."""

    def __init__(self, config: AddonConfig, feature_channels: int | None = None) -> None:
        super().__init__()
        self.config, self.feature_channels = config, feature_channels
        self.stages = nn.ModuleList(
            AligningStage(stage, feature_channels).to(memory_format=torch.channels_last)
            if isinstance(stage, AligningStageConfig)
            else Stage(stage, feature_channels)
            for stage in config.stages
        )

    @property
    def relative_memory(self) -> float:
        """For each pixel of each reference, roughly, against the shipped add-on's."""
        widest = max(stage.channels[0] / stage.fold**2 for stage in self.config.stages)
        return max(1, (widest + (self.feature_channels or 0) / 4) / 12)

    def stride(self, scale: float) -> int:
        """Tiles that start at multiples of this lie on one grid for all its layers."""
        return math.lcm(
            *(
                math.lcm(stage.stride, cell_size(scale) if stage.warps_pixels else 1)
                for stage in self.config.stages
            )
        )

    def with_features(self, channels: int) -> "Addon":
        """An image-space add-on plus feature paths, which change nothing until it is trained."""
        with torch.random.fork_rng(devices=[]):
            grown = Addon(self.config, channels)
        grown.start_from(self)
        return grown

    def start_from(self, other: "Addon") -> None:
        """Take the weights of an image-space add-on, and close the feature paths."""
        closed = {name: torch.zeros_like(weight) for name, weight in self.state_dict().items()}
        self.load_state_dict(closed | other.state_dict())

    def forward(
        self,
        inputs: RefinerInput,
        find_matches: FindMatches,
        precision: Precision,
        only: Collection[int] | None = None,
        start: tuple[ReferenceBatch, Alignment] | None = None,
    ) -> RefinerOutput:
        """With `only`, the other stages are left out. With `start`, nothing is matched."""
        image, feature_paths = inputs.restored, inputs.feature_paths
        # Kept apart, because the decoder gets the sum of all changes to the features.
        pixels, changes = image, None
        (references, alignment), matched, usage = start or (None, None), None, None
        images, alignments = [], []
        for index, (stage, config) in enumerate(zip(self.stages, self.config.stages, strict=True)):
            if only is not None and index not in only:
                continue
            against = (inputs.enlarged if config.match_against == "input" else image).detach()
            features = feature_paths and (
                feature_paths.features if changes is None else feature_paths.features + changes
            )
            with computing_in(precision, image.device):
                if start is None:
                    found = find_matches(index, against)
                    matched = found or matched or _earlier_matches(find_matches, index, against)
                    references = matched.references
                    if isinstance(stage, AligningStage) and (found or not alignment):
                        alignment = _start(matched, alignment)
                assert references is not None
                if isinstance(stage, AligningStage):
                    update, alignment = stage(inputs, image, features, references, alignment)
                    alignments.append(alignment)
                else:
                    update, alignment = stage(inputs, image, features, matched), None
            image = pixels = pixels + update.image
            if feature_paths:
                changes = update.features if changes is None else changes + update.features
                image = pixels + feature_paths.effect(changes)
            images.append(image)
            if usage is None:
                usage = update.shares
            else:
                left = 1 - references.sum_by_image(update.shares, len(image))
                usage = update.shares.addcmul(usage, references.for_each(left))
        assert usage is not None
        return RefinerOutput(images, usage, alignments)


def _earlier_matches(find_matches: FindMatches, index: int, against: Tensor) -> MatchedReferences:
    """For a stage without a matcher, when the stages before it were left out."""
    return find_matches(index - 1, against) or _earlier_matches(find_matches, index - 1, against)


def _start(matched: MatchedReferences, last: Alignment | None) -> Alignment:
    """A matcher's flow, and the last stage's where the matcher has no confidence."""
    flow = matched.references.cell_flow(matched.points, STRIDE)
    if last is None:
        return Alignment(flow)
    confidence = pad_to(F.max_pool2d(matched.confidence, CELL, ceil_mode=True), size_of(flow))
    return Alignment(flow.where(confidence > 0, last.flow), last.state)
