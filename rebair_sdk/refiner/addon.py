"""The stages in sequence."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk.config import AddonConfig
from rebair_sdk.precision import Precision, computing_in
from rebair_sdk.refiner.alignment import Source
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.refiner.stage import Stage

FindSources = Callable[[int, Tensor], Sequence[Source]]
"""Given a stage's number and the image to match against: R references, matched, and repeats."""


class Refined(NamedTuple):
    image: Tensor
    """N x 3 x H x W, unclamped."""
    usage: Tensor
    """N x R x H x W: how far each reference was used; the sum over R is at most 1."""


class Addon(nn.Module):
    """`feature_channels` gives it paths into and out of the backbone's features."""

    def __init__(self, config: AddonConfig, feature_channels: int | None = None) -> None:
        super().__init__()
        self.config, self.feature_channels = config, feature_channels
        self.stages = nn.ModuleList(Stage(stage, feature_channels) for stage in config.stages)

    def with_features(self, channels: int) -> "Addon":
        """An image-space add-on plus feature paths, which change nothing until it is trained."""
        with torch.random.fork_rng(devices=[]):
            grown = Addon(self.config, channels)
        grown.load_state_dict(self.state_dict(), strict=False)
        return grown

    def forward(
        self,
        draft: Draft,
        find_sources: FindSources,
        precision: Precision,
        only: Collection[int] | None = None,
    ) -> Refined:
        """With `only`, the other stages are left out."""
        image, tap = draft.restored, draft.tap
        # Kept apart, because the decoder gets the sum of all changes to the features.
        pixels, changes = image, torch.zeros((), device=image.device)
        usage = changes
        for index, (stage, config) in enumerate(zip(self.stages, self.config.stages, strict=True)):
            if only is not None and index not in only:
                continue
            against = draft.enlarged if config.match_against == "input" else image
            sources = find_sources(index, against.detach())
            with computing_in(precision, image.device):
                update = stage(draft, image, tap.features + changes if tap else None, sources)
            image = pixels = pixels + update.image
            if tap:
                changes = changes + update.features
                image = pixels + tap.effect(changes)
            shares = _by_reference(update.shares, sources)
            usage = shares + usage * (1 - shares.sum(1, keepdim=True))
        return Refined(image, usage)


def _by_reference(shares: Tensor, sources: Sequence[Source]) -> Tensor:
    owners = [source.repeats for source in sources if source.repeats is not None]
    first, again = shares.split([len(sources) - len(owners), len(owners)], 1)
    return first.index_add(1, shares.new_tensor(owners, dtype=torch.long), again)
