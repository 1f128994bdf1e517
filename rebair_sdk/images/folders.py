"""Which files are images."""

from pathlib import Path

from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import PathLike

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".exr")
"""Those that are read and written."""
HEIC_SUFFIXES = (".heic", ".heif")

_READ = (*SUFFIXES, *HEIC_SUFFIXES)


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder, by name, without hidden ones."""
    try:
        files = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise RebairError(f"Cannot read the folder {folder}: {first_line(error)}.") from error
    return sorted(path for path in files if path.suffix.lower() in _READ and not path.is_dir())


def expand_folder(path: PathLike) -> list[Path]:
    """A folder's images, of which there must be some, or else the path itself."""
    path = Path(path).expanduser()
    files = images_in(path) if path.is_dir() else [path]
    if not files:
        raise RebairError(f"The folder {path} holds no images ({', '.join(_READ)}).")
    return files
