"""The interface of matchers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rebair_sdk import registry
from rebair_sdk.errors import RebairError
from rebair_sdk.matching.localization import Correspondences, locate
from rebair_sdk.matching.searchable import SearchableTensor
from rebair_sdk.ops import inside, pixel_grid
from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.homographies import Homography, translation
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.resizing import cell_size, downsample_bicubic
from rebair_sdk.ops.sizes import Size, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.utils.config import Role
from rebair_sdk.utils.validation import check_images, checked_scale

_NOWHERE = -1e5


class Match(NamedTuple):
    flow: Tensor
    """N x 2 x H x W, (dx, dy) in pixels: image(p) = reference(p + flow(p))."""
    confidence: Tensor
    """N x 1 x H x W in 0..1; 0 where the flow points outside the reference."""

    def points(self) -> Tensor:
        """N x 2 x H x W: p + flow(p)."""
        return self.flow + pixel_grid(size_of(self.flow), self.flow.device)

    def within(self, reference: Size | ReferenceBatch) -> "Match":
        """In float32, and without confidence in anything off the references, or off this size."""
        finite = self._replace(flow=self.flow.float().nan_to_num(_NOWHERE, _NOWHERE, _NOWHERE))
        if isinstance(reference, ReferenceBatch):
            valid = reference.holds(finite.points())
        else:
            valid = inside(finite.points(), reference)
        return Match(finite.flow, self.confidence.float().nan_to_num(0).clamp(0, 1) * valid)


@dataclass(frozen=True)
class Hint:
    """What is already known about a pair. A matcher may ignore all of it."""

    scale: int = 1
    """The image was enlarged about this many times: its finer detail is only a guess."""
    homography: Homography | None = None
    """Roughly where the image's pixels lie in the reference, if that could be told."""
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


class PairBatch(NamedTuple):
    """N images, and R references to match them in."""

    images: Tensor
    """N x 3 x H x W in 0..1."""
    references: ReferenceBatch
    restored: Tensor
    """N x 3 x H x W: the backbone's output."""
    observed: Tensor
    """N x 3 x H x W: the input with all its damage, enlarged."""
    scale: Tensor
    """N: how many times it was enlarged."""
    previous: Match | None = None
    """The R matches of the stage before."""
    partial: bool = False
    """The images are regions of larger ones."""
    located: Sequence[bool] = ()
    """For each reference, whether its homography is more than a guess. By default all are."""
    caches: Sequence[dict[Any, Any]] = ()
    """For each reference, a place that keeps what `prepare_reference` made of it."""


class Matcher(nn.Module):
    """Implement `match` for one pair at a time, or `match_batch` for all at once.

    The images may be regions of larger ones. A matcher keeps no state between calls.
    """

    role: ClassVar[Role]
    """`robust` copes with large changes of view; `precise` is right to a fraction of a pixel."""
    capturable: ClassVar[bool] = False
    """`match_batch` is torch calls alone and never waits for the device, as a CUDA graph needs."""
    name: str = ""
    load_options: Mapping[str, Any] = MappingProxyType({})
    """What it was loaded as, for saved add-ons and training runs to record."""

    @property
    def label(self) -> str:
        return self.name or type(self).__name__

    @property
    def signature(self) -> str:
        """The label with the options."""
        return self.label + (repr(sorted(self.load_options.items())) if self.load_options else "")

    def prepare_image(self, image: Tensor, scale: int) -> Any:
        """Called once for all references, with 1 x 3 x H x W in 0..1 and `Hint.scale`."""
        return image

    def prepare_reference(self, reference: Tensor, scale: int) -> Any:
        """Called once for all images, with 1 x 3 x h x w in 0..1."""
        return reference

    def match(self, image: Any, reference: Any, hint: Hint) -> Match:
        """Match what the two methods above returned. The result has the image's size, and N = 1."""
        raise RebairError(f"{type(self).__name__} implements neither match nor match_batch.")

    def match_batch(self, pairs: PairBatch) -> Match:
        """One match for each reference, of the images' size. By default, from `match`."""
        references, scale = pairs.references, cell_size(float(pairs.scale[0]))
        homographies = np.array(references.homographies.tolist())
        cells, matches = downsample_bicubic(pairs.restored, scale), []
        prepared = cache(lambda owner: self.prepare_image(pairs.images[owner, None], scale))
        owned = zip(references.owners.tolist(), references.unpadded(), strict=True)
        for index, (owner, reference) in enumerate(owned):
            kept = pairs.caches[index] if pairs.caches else {}
            if (self, scale) not in kept:
                # A copy, or the cache would keep the whole batch alive.
                kept[self, scale] = self.prepare_reference(reference.clone(), scale)
            hint = Hint(
                scale,
                homographies[index] if not pairs.located or pairs.located[index] else None,
                pairs.previous and Match(*(part[index, None] for part in pairs.previous)),
                cells[owner, None],
                pairs.partial,
                pairs.restored[owner, None],
                pairs.observed[owner, None],
            )
            matches.append(self.match(prepared(owner), kept[self, scale], hint))
            self._check_shapes(matches[-1], 1, pairs.images)
        return Match(*(torch.cat(parts) for parts in zip(*matches, strict=True)))

    def search(self, images: Tensor, references: Tensor, owners: Tensor) -> Correspondences | None:
        """Look for N images anywhere in R references, to place those. None leaves it to keypoints.

        Both are thumbnails, 3 x S x S in 0..1 and padded with grey. `owners`, R integers, says
        which image each reference belongs to.
        """
        return None

    def loss(self, pairs: PairBatch, flow: Tensor, known: Tensor) -> Tensor:
        """For `train(..., train_matcher=True)`: the mean over the references.

        `flow`, R x 2 x h x w, is what each homography leaves over at each cell of 4x4 pixels, of
        the images padded to a multiple of 16. It is right where `known`, R x 1 x h x w, is 1.
        """
        raise RebairError(f"The matcher {self.label} cannot be trained: it has no loss.")

    @torch.no_grad()
    def checked_match(self, pairs: PairBatch) -> Match:
        """`match_batch`, held to the contract."""
        match = self.match_batch(pairs)
        self._check_shapes(match, pairs.references.owners.shape[0], pairs.images)
        return match.within(pairs.references)

    @torch.no_grad()
    def forward(
        self, image: Tensor, reference: Tensor, region: Region | None = None, scale: float = 1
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
        image, count = to_rgb(image.float()), len(image)
        photos = [SearchableTensor(one) for one in reference.split(1)] * (count // len(reference))
        localizations = [
            each[0] for each in locate(self.search, image, image, [[p] for p in photos])
        ]
        references = ReferenceBatch.stack(
            [to_rgb(photo.pixels(device=image.device)) for photo in photos],
            [o.location.homography @ translation(region.left, region.top) for o in localizations],
            range(count),
        )
        part, scales = region.of(image), image.new_full((count,), checked_scale(scale))
        located = [localization.is_located for localization in localizations]
        flow, confidence = self.checked_match(
            PairBatch(part, references, part, part, scales, None, region != whole, located)
        )
        return Match(flow - flow.new_tensor([region.left, region.top]).view(2, 1, 1), confidence)

    def _check_shapes(self, match: Match, count: int, images: Tensor) -> None:
        found = tuple(match.flow.shape), tuple(match.confidence.shape)
        due = (count, 2, *size_of(images)), (count, 1, *size_of(images))
        if found != due:
            name = type(self).__name__
            raise RebairError(f"{name} returned a flow and a confidence of {found}, not {due}.")


def load_matcher(name: str, **options: Any) -> Matcher:
    """A matcher by name; `rebair plugins` lists them."""
    # Building a network draws random numbers, which are the caller's.
    with torch.random.fork_rng(devices=[]):
        matcher = registry.load_offer("rebair_matchers", "matcher", name, **options)
    matcher.name, matcher.load_options = name, options
    return matcher.eval().requires_grad_(False)
