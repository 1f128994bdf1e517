"""The coarse matcher's flow, brought to a fraction of a pixel."""

from torch import Tensor

from rebair_flow.coarse import CoarseMatcher
from rebair_sdk import Match, Matcher, SubpixelAligner
from rebair_sdk.plugin import Correspondences, PairBatch


class FlowMatcher(Matcher):
    role, capturable = "precise", True

    def __init__(self) -> None:
        super().__init__()
        self.coarse, self.aligner = CoarseMatcher(), SubpixelAligner()

    def search(self, images: Tensor, references: Tensor, owners: Tensor) -> Correspondences:
        return self.coarse.search(images, references, owners)

    def match_batch(self, pairs: PairBatch) -> Match:
        return self.aligner(pairs, self.coarse.match_batch(pairs))
