"""Where whole references lie on whole images: by the matcher if it is sure, else by keypoints."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.matching import thumbnails
from rebair_sdk.matching.keypoints import Keypoints, find_keypoints, pair_up
from rebair_sdk.matching.planes import KEYPOINT_TOLERANCE, PlaneFit, fit_planes, plausible
from rebair_sdk.matching.ransac import fit_homographies
from rebair_sdk.matching.searchable import Searchable
from rebair_sdk.ops import to_device
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.homographies import Points, map_points, translation
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, size_of

_PAIRS_AT_ONCE = 24
"""Bounds the memory of a search, whatever the number of references."""
_SURE = 0.25
"""The probability from which a match counts. It is low, since RANSAC removes the false ones."""
_TOLERANCE = 12
"""In pixels of a thumbnail. It is wide, since a place need only be within the matcher's reach."""
_LEAST_SHARE, _FEWEST_MATCHES = 0.08, 16
"""Of the image's points: how many a homography has to explain for keypoints to be spared."""
_MUCH_REPAIR = 6 / 255
"""A backbone that changes its input by more, as RMS, removed damage that would hide keypoints."""
_MOST_THREADS = 6
"""Each holds a photo's SIFT pyramid."""


class Correspondences(NamedTuple):
    """What `Matcher.search` found. Coordinates are (x, y), in pixels of the thumbnails."""

    points: Tensor
    """K x 2: places all over an image."""
    matches: Tensor
    """R x K x 2: the best match of each in each reference."""
    probability: Tensor
    """R x K in 0..1: that it is the true one."""


S = TypeVar("S", bound=Searchable)
Search = Callable[[Tensor, Tensor, Tensor], Correspondences | None]


@dataclass
class Localization(Generic[S]):
    """Where one reference lies on an image."""

    photo: S
    location: PlaneFit
    """Merely centred, unless it `is_located`."""
    is_located: bool
    tried: Points
    """The points of the image that were sought."""
    points: Points
    matches: Points
    """Those that were found, and where in the photo."""


def locate(
    search: Search, inputs: Tensor, restored: Tensor, photos: Sequence[Sequence[S]]
) -> list[list[Localization[S]]]:
    """`photos` has a list for each of N `inputs`, and `restored` the backbone's output."""
    pairs = [(owner, photo) for owner, own in enumerate(photos) for photo in own]
    localizations: list[Localization[S]] = []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        localizations += _by_search(search, restored, pairs[start : start + _PAIRS_AT_ONCE])
    lost = {n: pair for n, pair in enumerate(pairs) if not localizations[n].is_located}
    for n, localization in zip(
        lost, _by_keypoints(inputs, restored, [*lost.values()]), strict=True
    ):
        if localization.is_located or not len(localizations[n].tried):
            localizations[n] = localization
    remaining = iter(localizations)
    return [[next(remaining) for _ in own] for own in photos]


def _guess(photo: S, size: Size, tried: Points, points: Points, matches: Points) -> Localization[S]:
    zoom = math.sqrt(math.prod(photo.size) / math.prod(size))
    ours, theirs = ((np.array(s[::-1]) - 1) / 2 for s in (size, photo.size))
    homography = translation(*theirs) @ np.diag([zoom, zoom, 1]) @ translation(*-ours)
    return Localization(photo, PlaneFit(homography, zoom), False, tried, points, matches)


def _by_search(
    search: Search, restored: Tensor, pairs: Sequence[tuple[int, S]]
) -> Iterator[Localization[S]]:
    size, device, first = size_of(restored), restored.device, pairs[0][0]
    found = search(
        thumbnails.make(restored[first : pairs[-1][0] + 1]),
        torch.cat([photo.thumbnail(device) for _, photo in pairs]),
        to_device([owner - first for owner, _ in pairs], device),
    )
    if found is None:
        nothing = np.zeros((0, 2))
        yield from (_guess(photo, size, nothing, nothing, nothing) for _, photo in pairs)
        return
    columns = [found.points.expand_as(found.matches), found.matches, found.probability[..., None]]
    table: NDArray[np.float64] = torch.cat(columns, 2).cpu().numpy().astype(np.float64)
    table = table[:, thumbnails.shows(size, table[0, :, :2])]
    sure = [
        rows[(rows[:, 4] > _SURE) & thumbnails.shows(photo.size, rows[:, 2:4])]
        for rows, (_, photo) in zip(table, pairs, strict=True)
    ]
    enough = max(math.ceil(_LEAST_SHARE * table.shape[1]), _FEWEST_MATCHES)
    problems = [(rows[:, :2], rows[:, 2:4]) for rows in sure if len(rows) >= enough]
    fits, to_image = iter(fit_homographies(problems, _TOLERANCE)), thumbnails.to_source(size)
    tried, from_image = map_points(to_image, table[0, :, :2]), np.linalg.inv(to_image)
    for rows, (_, photo) in zip(sure, pairs, strict=True):
        to_photo, location = thumbnails.to_source(photo.size), None
        points, matches = map_points(to_image, rows[:, :2]), map_points(to_photo, rows[:, 2:4])
        if len(rows) >= enough:
            fit = next(fits)
            misses = np.linalg.norm(map_points(fit, rows[:, :2]) - rows[:, 2:4], axis=1)
            location = plausible(to_photo @ fit @ from_image, points[misses < _TOLERANCE], enough)
        if location:
            yield Localization(photo, location, True, tried, points, matches)
        else:
            yield _guess(photo, size, tried, points, matches)


def _by_keypoints(
    inputs: Tensor, restored: Tensor, pairs: Sequence[tuple[int, S]]
) -> list[Localization[S]]:
    """OpenCV releases the interpreter's lock, so threads work side by side."""
    if not pairs:
        return []
    size, device = size_of(restored), restored.device

    def of_image(owner: int) -> Keypoints:
        return find_keypoints(_guide(inputs[owner, None], restored[owner, None]), size)

    def localization(owner: int, photo: S) -> Localization[S]:
        theirs, ours = photos[photo].result(), images[owner].result()
        paired = pair_up(ours, theirs)
        if not (planes := list(fit_planes(paired, KEYPOINT_TOLERANCE * ours.precision))):
            return _guess(photo, size, ours.points, paired.points, paired.matches)
        points = np.concatenate([explained.points for _, explained in planes])
        matches = np.concatenate([explained.matches for _, explained in planes])
        return Localization(photo, planes[0][0], True, ours.points, points, matches)

    # Two threads that use MPS at once crash the process.
    threads = 1 if device.type == "mps" else min(torch.get_num_threads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        images = {owner: pool.submit(of_image, owner) for owner in {owner for owner, _ in pairs}}
        photos = {photo: pool.submit(photo.keypoints, device) for photo in {p for _, p in pairs}}
        return list(pool.map(localization, *zip(*pairs, strict=True)))


def _guide(image: Tensor, restored: Tensor) -> Tensor:
    """The picture to find keypoints in: the input, unless the backbone had much to repair.

    The least change to it can tip the choice of planes. The backbone's output changes that much
    with its precision and its tiles.
    """
    repair = to_grey(resize(restored, size_of(image))) - to_grey(image)
    return restored if repair.square().mean() > _MUCH_REPAIR**2 else image
