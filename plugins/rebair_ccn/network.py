"""The Contrastive Correspondence Network's feature extractor: VGG-16 up to `conv3_1`."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk import RebairError
from rebair_sdk.plugin import Weights, read_weights

STRIDE = 4


class Branch(nn.Module):
    """N x 3 x H x W in 0..1 to N x 256 x H/4 x W/4, without the last ReLU."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))
        self.conv1_1 = nn.Conv2d(3, 64, 3, padding=1)
        self.conv1_2 = nn.Conv2d(64, 64, 3, padding=1)
        self.conv2_1 = nn.Conv2d(64, 128, 3, padding=1)
        self.conv2_2 = nn.Conv2d(128, 128, 3, padding=1)
        self.conv3_1 = nn.Conv2d(128, 256, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        x = ((image - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        x = F.max_pool2d(self.conv1_2(self.conv1_1(x).relu_()), 2).relu_()
        x = F.max_pool2d(self.conv2_2(self.conv2_1(x).relu_()), 2).relu_()
        return self.conv3_1(x)


def load_branches(path: str | Path) -> tuple[Branch, Branch]:
    """For the image and for the reference, from a file in the published layout."""
    weights = read_weights(path)
    first, second = (_load_branch(weights, f"feature_extraction_image{n}.", path) for n in (1, 2))
    return first, second


def _load_branch(weights: Weights, prefix: str, path: str | Path) -> Branch:
    """From the names that start with `prefix`. Without `mean` and `std`, they are ImageNet's."""
    branch = Branch()
    own = {
        name.removeprefix(prefix).removeprefix("model."): weight
        for name, weight in weights.items()
        if name.startswith(prefix)
    }
    try:
        branch.load_state_dict({"mean": branch.mean, "std": branch.std, **own})
    except RuntimeError as error:
        raise RebairError(
            f"{path} does not hold CCN weights: use feature_extraction.pth."
        ) from error
    return branch.to(memory_format=torch.channels_last)
