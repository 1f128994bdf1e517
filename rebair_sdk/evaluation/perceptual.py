"""LPIPS (Zhang et al., 2018), through torchmetrics."""

import sys
from contextlib import redirect_stdout

import torch
from torch import Tensor

from rebair_sdk.errors import RebairError, first_line, missing_extra
from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.metrics import scored_part
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.sizes import size_of

_SMALLEST_SIDE = 32


class Lpips:
    """The AlexNet variant. torchvision downloads that network on first use."""

    def __init__(self, device: torch.device) -> None:
        try:
            from torchmetrics.image import LearnedPerceptualImagePatchSimilarity
        except ImportError as error:
            raise missing_extra("LPIPS", "lpips", "torchmetrics") from error
        try:
            # The download announces itself on stdout, where the report goes.
            with redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]):
                self._network = LearnedPerceptualImagePatchSimilarity("alex").net.to(device)
        except OSError as error:
            raise RebairError(
                f"LPIPS cannot get torchvision's AlexNet ({first_line(error)}): "
                f"put its weights in {torch.hub.get_dir()}/checkpoints."
            ) from error
        self._device = device

    @torch.no_grad()
    def __call__(self, image: Tensor, target: Tensor, border: int) -> float:
        """For two 1 x C x H x W images in 0..1; 0 if they are equal."""
        pair = to_rgb(scored_part(torch.cat([image, target]), border).to(self._device) / 255)
        height, width = (max(side, _SMALLEST_SIDE) for side in size_of(pair))
        return float(self._network(*pad_to(pair, (height, width)).split(1), normalize=True))
