"""Which files are images, and which videos."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.utils.files import PathLike, as_path

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".exr")
"""Those that are read and written."""
READ_SUFFIXES = (
    *SUFFIXES,
    *(
        ".jfif",
        ".jpe",
        ".jif",
        ".heic",
        ".heif",
        ".hif",
        ".avif",
        ".gif",
        ".tga",
    ),
    *(".jxl", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".hdr"),
)
VIDEO_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
"""The videos that are read and written, with FFmpeg's name for each container."""
_VIDEO_SUFFIXES = (
    *VIDEO_MUXERS,
    *(".avi", ".3gp", ".3g2", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".vob", ".mod"),
    *(".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".y4m"),
)

# Any other file might be a picture.
_NOTES = (".txt", ".md", ".json", ".toml", ".csv", ".xml", ".xmp", ".aae", ".ini", ".db")
_MOST_NAMED = 100


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEO_SUFFIXES


def images_in(folder: Path) -> list[Path]:
    """The image files directly in a folder, by name. A warning names the other files."""
    files = [path for path in _entries(folder) if not path.is_dir()]
    others = [path for path in files if path.suffix.lower() not in (*READ_SUFFIXES, *_NOTES)]
    # A video takes as long as thousands of photos, and phones keep one beside many a photo.
    videos = [path for path in others if is_video(path)]
    warn_of_skipped(folder, videos, "videos, which `rebair restore` takes only by name,")
    others = [path for path in others if not is_video(path)]
    warn_of_skipped(folder, others, "files of no known image format")
    return [path for path in files if path.suffix.lower() in READ_SUFFIXES]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()] if folder.is_dir() else []


def expand_folder(
    path: PathLike, recursive: bool = False, output: Path | None = None
) -> list[Path]:
    """A folder's images, of which there must be some, or else the path itself.

    A subfolder that is the `output` is passed over, so that results never become inputs.
    """
    path = as_path(path)
    if not os.path.isdir(path):  # noqa: PTH112 (Path's method fails on a name that is too long.)
        return [path]
    files, seen = [], {os.path.realpath(folder) for folder in (path, output) if folder}
    for folder in (folders := [path]):
        files += images_in(folder)
        # Links can lead in a circle.
        inner = {os.path.realpath(p): p for p in subfolders(folder)}
        new = [subfolder for real, subfolder in inner.items() if real not in seen]
        seen.update(inner)
        if recursive:
            folders += new
        else:
            warn_of_skipped(folder, new, "subfolders, which --recursive would read,")
    if not files:
        raise RebairError(f"The folder {path} holds no images.")
    return files


def warn_of_skipped(folder: Path, paths: Sequence[Path], kind: str) -> None:
    if paths:
        names = ", ".join(path.name for path in paths[:_MOST_NAMED])
        more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        warnings.warn(f"Skipped {kind} in {folder}: {names}{more}.", RebairWarning, stacklevel=3)


def _entries(folder: Path) -> list[Path]:
    """By name, without hidden ones and the one that macOS adds to archives."""
    try:
        return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise RebairError(f"Cannot read the folder {folder}: {first_line(error)}.") from error
