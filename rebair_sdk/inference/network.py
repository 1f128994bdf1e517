"""Matching and refinement as one module of tensors in and tensors out."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor, nn

from rebair_sdk.errors import RebairError
from rebair_sdk.matching.matcher import Match, Matcher, PairBatch
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.refiner.addon import Addon, RefinerOutput
from rebair_sdk.refiner.aligner import Alignment
from rebair_sdk.refiner.config import AligningStageConfig
from rebair_sdk.refiner.inputs import FeaturePaths, MatchedReferences, RefinerInput
from rebair_sdk.utils.devices import Precision

Quality = Literal["best", "fast"]


class Matching:
    """Matches each stage's images in the references. A matcher is told what the last one found."""

    def __init__(
        self, matchers: Sequence[Matcher | None], pairs: PairBatch, cut: bool = False
    ) -> None:
        """With `cut`, the references hold little more than what the images show."""
        self._matchers, self._pairs, self._cut = matchers, pairs, cut
        self._previous: Match | None = None

    def __call__(self, stage: int, images: Tensor) -> MatchedReferences | None:
        matcher = self._matchers[stage]
        if matcher is None:
            return None
        match = matcher.checked_match(self._pairs._replace(images=images, previous=self._previous))
        self._previous = match
        return MatchedReferences(
            self._pairs.references, match.points(), match.confidence, self._cut
        )


class Network(nn.Module):
    """The matchers and the add-on. With the shipped ones, it compiles whole and exports."""

    def __init__(
        self, addon: Addon, matchers: Sequence[Matcher | None], quality: Quality = "best"
    ) -> None:
        """`matchers` has an entry for each stage. `fast` stops after the first."""
        super().__init__()
        self.addon, self.quality = addon, quality
        self.matchers = nn.ModuleList(matchers)  # type: ignore[arg-type]
        self.precision: Precision = "fp32"

    @property
    def stage_matchers(self) -> list[Matcher | None]:
        return list(self.matchers)  # type: ignore[arg-type]

    @property
    def capturable(self) -> bool:
        """Whether a call is the same kernels each time, with no wait for the device."""
        return (
            not self.addon.feature_channels
            and all(isinstance(stage, AligningStageConfig) for stage in self.addon.config.stages)
            and all(matcher is None or matcher.capturable for matcher in self.stage_matchers)
        )

    @property
    def can_follow(self) -> bool:
        """Whether a flow that is nearly right can take the place of all matching."""
        aligns = all(isinstance(stage, AligningStageConfig) for stage in self.addon.config.stages)
        return aligns and not any(self.stage_matchers[1:])

    def forward(
        self,
        restored: Tensor,
        enlarged: Tensor,
        scale: Tensor,
        references: Tensor,
        homographies: Tensor,
        sizes: Tensor,
        owners: Tensor,
        *,
        feature_paths: FeaturePaths | None = None,
        precision: Precision | None = None,
        **hints: Any,
    ) -> tuple[Tensor, Tensor]:
        """Refine N images with R references. All are float32 but `owners`.

        Args:
            restored: N x 3 x H x W in 0..1: the backbone's output.
            enlarged: The backbone's input, resized to that.
            scale: N: how many times it was enlarged.
            references: R x 3 x h x w in 0..1, at about the output's scale, padded to one size.
            homographies: R x 3 x 3: roughly where the output's pixels lie in each reference.
            sizes: R x 2: each reference's width and height without the padding.
            owners: R integers: the image that each reference belongs to.
            feature_paths: The backbone's features, for an add-on with feature paths.
            hints: Further fields of `PairBatch`, for the matchers.

        Returns:
            The result, N x 3 x H x W and unclamped, and how far each reference was used,
            R x 1 x H x W in 0..1.
        """
        tensors = restored, enlarged, scale, references, homographies, sizes, owners
        refined = self.refine(*tensors, feature_paths=feature_paths, precision=precision, **hints)
        return refined.image, refined.usage

    def refine(
        self,
        *tensors: Tensor,
        feature_paths: FeaturePaths | None = None,
        precision: Precision | None = None,
        start: Alignment | None = None,
        **hints: Any,
    ) -> RefinerOutput:
        """`forward`, with all that the stages found. `start` needs `can_follow`."""
        if self.addon.feature_channels and feature_paths is None:
            raise RebairError("Feature paths need the backbone too: call the restorer.")
        (restored, enlarged, scale), batch = tensors[:3], ReferenceBatch(*tensors[3:])
        pairs = PairBatch(restored, batch, restored.detach(), enlarged.detach(), scale, **hints)
        return self.addon(
            RefinerInput(restored, enlarged, scale, feature_paths),
            Matching(self.stage_matchers, pairs),
            precision or self.precision,
            (0,) if self.quality == "fast" else None,
            None if start is None else (batch, start),
        )
