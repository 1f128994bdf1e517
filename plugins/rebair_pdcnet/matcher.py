"""PDCNet+ on references of any size, in one pass or after a homography."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_pdcnet.network import PdcNet, Target
from rebair_sdk import Hint, Match, Matcher, RebairError
from rebair_sdk.ops import inside, pixel_grid, project, sample, size_of

_LEAST_CONFIDENCE, _FEWEST_MATCHES, _SPACING = 0.05, 200, 4


class PdcNetMatcher(Matcher):
    """`direct` is one pass. `homography` fits one to that pass, undoes it, and matches again."""

    role = "precise"

    def __init__(self, network: PdcNet, mode: str) -> None:
        super().__init__()
        if mode not in ("direct", "homography"):
            raise RebairError(f"The mode of pdcnet is direct or homography, not {mode!r}.")
        self.network, self.mode = network.to(memory_format=torch.channels_last), mode

    def prepare_image(self, image: Tensor, scale: int) -> Target:
        size = size_of(image)
        return Target(self.network, self.network.features(image, size), size)

    def match(self, image: Target, reference: Tensor, hint: Hint) -> Match:
        # Stretching a whole reference over one tile would leave too little of the part that fits.
        start = hint.homography if hint.partial else None
        match = self._pass(image, reference, start)
        homography = _fit_homography(match) if self.mode == "homography" else None
        if homography is None:
            return match
        second = self._pass(image, reference, homography)
        lost = second.confidence == 0
        return Match(*(torch.where(lost, old, new) for old, new in zip(match, second, strict=True)))

    def _pass(
        self, image: Target, reference: Tensor, homography: NDArray[np.floating] | None
    ) -> Match:
        """With the reference brought to the image's size by `homography`, or else stretched."""
        grid, size = pixel_grid(image.size, reference.device), size_of(reference)
        if homography is not None:
            points = project(homography, grid)
            reference = sample(reference, points, "bilinear") * inside(points, size)
        flow, confidence = self.network(image, self.network.features(reference, image.size))
        found = grid + flow
        if homography is None:
            stretch = flow.new_tensor([size[1] / image.size[1], size[0] / image.size[0]])
            points = (found + 0.5) * stretch.view(2, 1, 1) - 0.5
        else:
            points = project(homography, found)
        return Match(points - grid, confidence * inside(found, image.size)).within(size)


def _fit_homography(match: Match) -> NDArray[np.floating] | None:
    """From the image to the reference, if enough confident matches give a sane one."""
    confident = match.confidence[0, 0, ::_SPACING, ::_SPACING] >= _LEAST_CONFIDENCE
    there = match.points()[0, :, ::_SPACING, ::_SPACING][:, confident].T.cpu().numpy()
    here = _SPACING * confident.nonzero().flip(1).float().cpu().numpy()
    if len(here) <= _FEWEST_MATCHES:
        return None
    inverse, _ = cv2.findHomography(there, here, cv2.RANSAC, 1.0, maxIters=3000)
    if inverse is None:
        return None
    lengths = np.linalg.norm(inverse[:2, :2], axis=0)
    if np.linalg.det(inverse[:2, :2]) <= 0 or lengths.min() < 0.001 or lengths.max() > 100:
        return None
    homography = np.linalg.pinv(inverse.astype(np.float64))
    return homography / (homography[2] @ [*here.mean(0), 1])
