"""Data folders: a subfolder for each scene, and loose photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.io import images_in, read_photo
from rebair_sdk.io.folders import subfolders, warn_of_skipped
from rebair_sdk.ops.colour import with_channels
from rebair_sdk.ops.metrics import BORDER
from rebair_sdk.ops.sizes import scaled, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.utils.files import PathLike, as_path


class BenchmarkProtocol(NamedTuple):
    """How a benchmark prepares and scores its images."""

    border: int = BORDER
    least_canvas: int | None = None
    """If set, all photos are padded with black to one size, with sides of at least this."""
    crops_references: bool = False
    """To a multiple of the scale, as the target is."""


@dataclass(frozen=True)
class Scene:
    name: str
    photos: tuple[Path, ...]
    """The target comes first: the photo named `target`, or else the first by name."""
    damaged: Path | None = None
    """The input that goes with the target, if none is to be made."""
    centres: tuple[tuple[int, int], ...] = ()
    """For each photo, the (x, y) at which they all show the same thing, if that is known."""
    domain: str = ""
    """The kind of damage in `damaged`, in a set that has several."""
    protocol: BenchmarkProtocol = BenchmarkProtocol()

    @property
    def has_one_target(self) -> bool:
        """Otherwise training takes each photo as the target in turn."""
        return bool(self.damaged or self.centres)

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.photos, self.damaged) if self.damaged else self.photos


def find_scenes(folder: PathLike) -> list[Scene]:
    """Each subfolder that has images is a scene. So is each image in `folder` itself."""
    folder = as_path(folder)
    loose = images_in(folder)
    scenes = [_scene(p.name, photos) for p in subfolders(folder) if (photos := images_in(p))]
    for scene in subfolders(folder):
        warn_of_skipped(scene, subfolders(scene), "subfolders")
    if any(_is_target(photo) for photo in loose):
        return [*scenes, _scene(folder.resolve().name, loose)]
    scenes += [Scene(photo.name, (photo,)) for photo in loose]
    if not scenes:
        raise RebairError(f"{folder} holds no images, and neither do the folders directly in it.")
    return scenes


def as_target(photo: Tensor, scale: float, channels: int) -> Tensor:
    """A 1 x C x H x W photo with a backbone's channels, cropped to a multiple of the scale."""
    height, width = (round(n // scale * scale) for n in size_of(photo))
    return with_channels(photo, channels)[..., :height, :width]


def read_pair(clean: Path, damaged: Path, scale: float, channels: int) -> tuple[Tensor, Tensor]:
    """A target and its input, cropped so that the one is `scale` times the other."""
    target, image = read_photo(clean), read_photo(damaged)
    (height, width), (h, w) = size_of(target), size_of(image)
    if max(abs(height / scale - h), abs(width / scale - w)) >= 1 or min(height, width) < scale:
        raise RebairError(
            f"{damaged} has {w}x{h} pixels, which at scale {scale:g} do not make "
            f"the {width}x{height} of {clean}."
        )
    target = as_target(target, scale, channels)
    return target, Region(0, 0, *scaled(size_of(target), 1 / scale)).of(
        with_channels(image, channels)
    )


def _is_target(photo: Path) -> bool:
    return photo.stem.lower() == "target"


def _scene(name: str, photos: Sequence[Path]) -> Scene:
    return Scene(name, tuple(sorted(photos, key=lambda photo: not _is_target(photo))))
