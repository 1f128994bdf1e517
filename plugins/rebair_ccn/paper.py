"""CCN as the ReBaIR paper uses it: the whole reference is searched, to the nearest cell."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from rebair_ccn.network import STRIDE, Branch, load_branches
from rebair_ccn.search import best_patches
from rebair_sdk import Hint, Match, Matcher, RebairError
from rebair_sdk.ops import Size, pixel_grid, size_of
from rebair_sdk.plugin import cache_folder

_FILE = "feature_extraction.pth"
_PAGE = "https://drive.google.com/drive/folders/1dTkXMzeBrHelVQUEx5zib5MdmvqDaSd9"


def _unit_features(branch: Branch, picture: Tensor) -> Tensor:
    """C x h x w, of the picture padded with black to whole cells, and to one patch at least."""
    down, right = (max(-n % STRIDE, 3 * STRIDE - n) for n in size_of(picture))
    return F.normalize(branch(F.pad(picture, (0, right, 0, down)))[0], dim=0)


class PaperCcnMatcher(Matcher):
    role = "robust"

    def __init__(self, weights: str | Path | None = None) -> None:
        super().__init__()
        path = Path(weights or cache_folder() / _FILE)
        if weights is None and not path.exists():
            raise RebairError(
                f"The matcher ccn-paper needs its weights: download {_FILE} from {_PAGE} "
                f"and save it as {path}."
            )
        self.for_image, self.for_reference = load_branches(path)

    def prepare_image(self, image: Tensor, scale: int) -> tuple[Tensor, Size]:
        return _unit_features(self.for_image, image), size_of(image)

    def prepare_reference(self, reference: Tensor, scale: int) -> Tensor:
        return _unit_features(self.for_reference, reference)

    def match(self, image: tuple[Tensor, Size], reference: Tensor, hint: Hint) -> Match:
        features, (height, width) = image
        found, _ = best_patches(features, reference)
        # Each offset goes to its patch's centre, and the outermost cells follow their neighbours.
        offsets = F.pad(found - pixel_grid(size_of(found), found.device), (1,) * 4, "replicate")
        flow = STRIDE * F.interpolate(offsets, scale_factor=STRIDE)[..., :height, :width]
        return Match(flow, torch.ones_like(flow[:, :1]))
