"""The interface of matchers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rebair_sdk import registry
from rebair_sdk.checks import check_images
from rebair_sdk.config import Role
from rebair_sdk.errors import RebairError
from rebair_sdk.matching.geometry import Homography, inside, pixel_grid, translation
from rebair_sdk.matching.keypoints import find_keypoints
from rebair_sdk.matching.locate import locate
from rebair_sdk.pixels import Size, size_of, to_rgb
from rebair_sdk.tiling import Region


class Match(NamedTuple):
    flow: Tensor
    """N x 2 x H x W, (dx, dy) in pixels: image(p) = reference(p + flow(p))."""
    confidence: Tensor
    """N x 1 x H x W in 0..1; 0 where the flow points outside the reference."""

    def points(self) -> Tensor:
        """N x 2 x H x W: p + flow(p)."""
        return self.flow + pixel_grid(size_of(self.flow), self.flow.device)

    def within(self, reference: Size) -> "Match":
        """In float32, and without confidence in anything that is off a reference of this size."""
        flow = self.flow.float().nan_to_num(-1e5, -1e5, -1e5)
        valid = inside(Match(flow, self.confidence).points(), reference)
        return Match(flow, self.confidence.float().nan_to_num(0).clamp(0, 1) * valid)


@dataclass(frozen=True)
class Hint:
    """What is already known about a pair. A matcher may ignore all of it."""

    scale: int = 1
    """The image was enlarged about this many times: its finer detail is only a guess."""
    homography: Homography | None = None
    """Roughly where the image's pixels lie in the reference, if keypoints could tell."""
    previous: Match | None = None
    """The match of the stage before."""
    cells: Tensor | None = None
    """1 x 3 x H/scale x W/scale, rounded up: the best estimate of the true picture, reduced."""
    partial: bool = False
    """The image is one region of a larger one."""
    restored: Tensor | None = None
    """1 x 3 x H x W: the backbone's output."""
    observed: Tensor | None = None
    """1 x 3 x H x W: the input with all its damage, enlarged."""


class Matcher(nn.Module, ABC):
    """Implement `match`. Work that does not depend on the pair goes in the `prepare_` methods.

    The image that they get may be one region of a larger one, with the hint saying where it lies.
    A matcher keeps no state between calls, and is never trained.
    """

    role: ClassVar[Role]
    """`robust` copes with large changes of view; `precise` is right to a fraction of a pixel."""
    tries_again: ClassVar[bool] = False
    """Whether it is worth running again with another homography or scale in the hint."""
    name, options = "", ""
    """What it was loaded as, for saved add-ons and training runs to record."""

    @property
    def label(self) -> str:
        return self.name or type(self).__name__

    def prepare_image(self, image: Tensor, scale: int) -> Any:
        """Called once for all references, with 1 x 3 x H x W in 0..1 and `Hint.scale`."""
        return image

    def prepare_reference(self, reference: Tensor, scale: int) -> Any:
        """Called once for all images and regions, with 1 x 3 x h x w in 0..1."""
        return reference

    @abstractmethod
    def match(self, image: Any, reference: Any, hint: Hint) -> Match:
        """Match what the two methods above returned. The result has the image's size, and N = 1."""

    @torch.no_grad()
    def forward(
        self, image: Tensor, reference: Tensor, region: Region | None = None, scale: int = 1
    ) -> Match:
        """Match N x C x H x W in a reference of any size, with batch 1 or N, both in 0..1.

        With `region`, the result is that part of the whole image's match.
        """
        check_images(image, "The image")
        check_images(reference, "The reference", batch=len(image))
        whole = Region(0, 0, *size_of(image))
        region = Region(*region) if region else whole
        if (
            min(*region, *region.size) < 0
            or size_of(region.of(image)) != region.size
            or 0 in region.size
        ):
            raise RebairError(f"{region} is not a part of an image of {whole.size} pixels.")
        images, references = to_rgb(image.float()).split(1), to_rgb(reference.float()).split(1)
        prepared = [(self.prepare_reference(r, scale), find_keypoints(r)) for r in references]
        matches = []
        for index, one in enumerate(images):
            target, keypoints = prepared[index % len(prepared)]
            location = locate(find_keypoints(one), keypoints)
            homography = (
                location.homography @ translation(region.left, region.top) if location else None
            )
            match = self.match(
                self.prepare_image(region.of(one), scale),
                target,
                Hint(scale, homography, partial=region != whole),
            )
            matches.append(match.within(size_of(reference)))
        flow, confidence = (torch.cat(parts) for parts in zip(*matches, strict=True))
        return Match(flow - flow.new_tensor([region.left, region.top]).view(2, 1, 1), confidence)


def load_matcher(name: str, **options: Any) -> Matcher:
    """A matcher by name; `rebair plugins` lists them."""
    # Building a network draws random numbers, which are the caller's.
    with torch.random.fork_rng(devices=[]):
        matcher = registry.load_offer("rebair_matchers", "matcher", name, **options)
    matcher.name, matcher.options = name, repr(sorted(options.items())) if options else ""
    return matcher.eval().requires_grad_(False)
