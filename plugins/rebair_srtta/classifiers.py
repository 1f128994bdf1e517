"""Telling what is wrong with a 1 x C x H x W image in 0..1."""

import math
from functools import cache
from itertools import compress
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk import RebairError
from rebair_sdk.ops import size_of, to_rgb
from rebair_sdk.plugin import PathLike, read_weights
from rebair_srtta.crops import TILE, middle, tiles
from rebair_srtta.damage import FAINTEST, KINDS, Damage, Strengths
from rebair_srtta.network import STRENGTH_FLOORS, DamageNetwork

WEIGHTS = Path(__file__).parent / "weights" / "classifier.safetensors"
_MOST_TILES_EACH_WAY = 8
_SHARPEST_SHARE, _DOUBT = 0.15, 4.5
_FLATTENED = 0.05
"""JPEG's standard tables leave little of a camera's noise below this deviation."""
_LARGEST_SIDE = 1024


@cache
def _shipped() -> DamageNetwork:
    with torch.random.fork_rng(devices=[]):
        network = DamageNetwork()
    network.load_state_dict(read_weights(WEIGHTS))
    return network.eval().requires_grad_(False)


def diagnose(image: Tensor) -> Damage:
    """By the shipped classifier, on the CPU. Absent kinds have strengths too."""
    logits, levels, shapes = _shipped()(
        to_rgb(tiles(image, _MOST_TILES_EACH_WAY)).clamp(0, 1).cpu()
    )
    # Sky, and whatever is out of focus, look blurred in any photo, so the sharpest tiles decide.
    shares = torch.tensor([_SHARPEST_SHARE, 0.5])
    (sharp, *_), (_, *others) = logits.quantile(shares, dim=0).tolist()
    (blur, *_), (_, *rest) = (levels.quantile(shares, dim=0).expm1() * STRENGTH_FLOORS).tolist()
    # An image smaller than a tile was mirrored to fill it, which shows less than it seems to.
    doubt = _DOUBT * max(1 - math.prod(size_of(image)) / TILE**2, 0)
    kinds = frozenset(compress(KINDS, (logit > doubt for logit in (sharp, *others))))
    strengths = Strengths(*map(max, (blur, *rest), FAINTEST))
    if "noise" in kinds or ("jpeg" in kinds and strengths.grey_noise < _FLATTENED * strengths.jpeg):
        kinds -= {"camera"}
    if "camera" in kinds:
        # Fine texture adds to what looks like a camera's noise, so the quieter tiles decide.
        _, grey, colour, *_ = (levels.quantile(0.3, dim=0).expm1() * STRENGTH_FLOORS).tolist()
        grey, colour = max(grey, FAINTEST.grey_noise), max(colour, FAINTEST.colour_noise)
        strengths = strengths._replace(grey_noise=grey, colour_noise=colour)
    return Damage(kinds, strengths, tuple(shapes.mean(0).softmax(0).tolist()))


class PublishedClassifier(nn.Module):
    """The authors' ResNet-50, from their `classifier.pt`. It knows no impulses and no strengths."""

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        weights = read_weights(path)
        with torch.random.fork_rng(devices=[]):
            self.backbone = timm.create_model("resnet50")
            self.head, self.classifier = nn.Linear(1000, 128), nn.Linear(128, 3)
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            raise RebairError(f"{path} is not SRTTA's published classifier.pt.") from error
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        """Logits of blur, noise and JPEG. The authors' adaptation code feeds it BGR."""
        return self.classifier(F.normalize(self.head(self.backbone(to_rgb(image).flip(1)))))

    def kinds(self, image: Tensor) -> frozenset[str]:
        """From the middle of a large image, to bound the memory."""
        logits = self(middle(image, _LARGEST_SIDE).cpu())
        return frozenset(kind for kind, logit in zip(KINDS, logits[0], strict=False) if logit > 0)
