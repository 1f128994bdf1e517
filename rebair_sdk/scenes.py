"""Data folders: a subfolder for each scene, and loose photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike
from rebair_sdk.images import images_in
from rebair_sdk.pixels import with_channels


@dataclass(frozen=True)
class Scene:
    name: str
    photos: tuple[Path, ...]
    """The target comes first: the photo named `target`, or else the first by name."""


def find_scenes(folder: PathLike) -> list[Scene]:
    """Each subfolder that has images is a scene. So is each image in `folder` itself."""
    folder = Path(folder).expanduser()
    loose = images_in(folder)
    subfolders = sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))
    scenes = [_scene(path.name, photos) for path in subfolders if (photos := images_in(path))]
    if any(_is_target(photo) for photo in loose):
        return [*scenes, _scene(folder.resolve().name, loose)]
    scenes += [Scene(photo.name, (photo,)) for photo in loose]
    if not scenes:
        raise RebairError(f"{folder} holds no images, and neither do the folders directly in it.")
    return scenes


def as_target(photo: Tensor, scale: int, channels: int) -> Tensor:
    """A 1 x C x H x W photo with a backbone's channels, cropped to a multiple of its scale."""
    photo = with_channels(photo, channels)
    return photo[..., : photo.shape[2] // scale * scale, : photo.shape[3] // scale * scale]


def _is_target(photo: Path) -> bool:
    return photo.stem.lower() == "target"


def _scene(name: str, photos: Sequence[Path]) -> Scene:
    return Scene(name, tuple(sorted(photos, key=lambda photo: not _is_target(photo))))
