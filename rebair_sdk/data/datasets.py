"""Data sets as they are published, and users' own pairs. docs/data.md shows each layout."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rebair_sdk.data import lmr_table
from rebair_sdk.data.corruptions import CORRUPTIONS
from rebair_sdk.data.scenes import BenchmarkProtocol, Scene, find_scenes
from rebair_sdk.errors import RebairError
from rebair_sdk.io import SUFFIXES, images_in
from rebair_sdk.io.folders import subfolders
from rebair_sdk.utils.files import PathLike, as_path

CORRUPTION_PROTOCOL = BenchmarkProtocol(border=2)

_ONE_REFERENCE = BenchmarkProtocol(least_canvas=0, crops_references=True)
_LMR_PHOTOS, _LMR_TABLE = "MegaDepth_v3_5ref", "meta_info_MegaDepth_v3_5ref.csv"
_LMR_PREFIX = 5


class _Mismatch(Exception):
    """How a folder departs from a layout."""


def _by_stem(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise _Mismatch(f"it has no folder {folder.name}")
    found: dict[str, Path] = {}
    for path in images_in(folder):
        if (twin := found.setdefault(path.stem, path)) != path:
            raise _Mismatch(f"{twin} and {path} share a name")
    return found


def _named(files: dict[str, Path], stem: str, folder: Path) -> Path:
    if stem not in files:
        raise _Mismatch(f"there is no image named {stem} in {folder}")
    return files[stem]


def _cufed5_groups(folder: Path) -> list[str]:
    names = (re.fullmatch(r"(\d{3})_[0-5]", path.stem) for path in images_in(folder))
    return sorted({name[1] for name in names if name})


def _cufed5(
    references: int, protocol: BenchmarkProtocol
) -> Callable[[Path, float], Iterator[Scene]]:
    def read(folder: Path, scale: float) -> Iterator[Scene]:
        files = _by_stem(folder)
        for group in _cufed5_groups(folder):
            photos = (_named(files, f"{group}_{n}", folder) for n in range(references + 1))
            yield Scene(group, tuple(photos), protocol=protocol)

    return read


def _input_and_ref(suffix: str) -> Callable[[Path, float], Iterator[Scene]]:
    def read(folder: Path, scale: float) -> Iterator[Scene]:
        targets, references = _by_stem(folder / "input"), _by_stem(folder / "ref")
        for name, target in targets.items():
            reference = _named(references, name + suffix, folder / "ref")
            yield Scene(name, (target, reference), protocol=_ONE_REFERENCE)

    return read


def _lmr_test(folder: Path, scale: float) -> Iterator[Scene]:
    for group in subfolders(folder):
        photos, target = images_in(group), group / group.name[_LMR_PREFIX:]
        if target not in photos:
            raise _Mismatch(f"its folder {group.name} has no target '{group.name[_LMR_PREFIX:]}'")
        photos.remove(target)
        yield Scene(group.name, (target, *photos), protocol=BenchmarkProtocol(least_canvas=0))


def _lmr_train(folder: Path, scale: float) -> Iterator[Scene]:
    for name in (_LMR_TABLE, _LMR_PHOTOS):
        if not (folder / name).exists():
            raise _Mismatch(f"it has no {name}")
    # A spreadsheet drops the leading zeros of a scene's name.
    places = {place.name.lstrip("0"): place for place in subfolders(folder / _LMR_PHOTOS)}
    photos_in = cache(lambda place: {photo.name: photo for photo in images_in(place)})
    for line, names, centres, scene in lmr_table.read(folder / _LMR_TABLE):
        if (place := places.get(scene.lstrip("0"))) is None:
            raise _Mismatch(
                f"line {line} of {_LMR_TABLE} names the scene {scene}, which has no folder"
            )
        photos = tuple(_named(photos_in(place), name, place) for name in names)
        yield Scene("/".join([place.name, *names]), photos, centres=centres)


def _div2k_c(folder: Path, scale: float) -> Iterator[Scene]:
    targets, order = _by_stem(folder / "gt"), {name: n for n, name in enumerate(CORRUPTIONS)}
    for domain in sorted(subfolders(folder / "corruptions"), key=lambda p: order.get(p.name, 99)):
        if not (inputs := domain / f"X{scale:g}").is_dir():
            raise _Mismatch(f"it has no folder corruptions/{domain.name}/{inputs.name}")
        for name, damaged in _by_stem(inputs).items():
            target = _named(targets, name, folder / "gt")
            yield Scene(name, (target,), damaged, domain=domain.name, protocol=CORRUPTION_PROTOCOL)


def _pairs(folder: Path, scale: float) -> Iterator[Scene]:
    clean, damaged = _by_stem(folder / "clean"), _by_stem(folder / "damaged")
    views = {path.name: images_in(path) for path in subfolders(folder / "references")}
    if (folder / "references").is_dir():
        for path in images_in(folder / "references"):
            views.setdefault(path.stem, []).append(path)
    for name in sorted({*clean, *damaged, *views}):
        photos = _named(clean, name, folder / "clean"), *views.get(name, ())
        yield Scene(name, photos, _named(damaged, name, folder / "damaged"))


def _has(*names: str) -> Callable[[Path], bool]:
    return lambda folder: all((folder / name).exists() for name in names)


class _Layout(NamedTuple):
    read: Callable[[Path, float], Iterator[Scene]]
    expected: str
    resembles: Callable[[Path], bool] = lambda folder: False


LAYOUTS = {
    "cufed5": _Layout(
        _cufed5(5, BenchmarkProtocol(least_canvas=500)),
        "000_0.png (a target), 000_1.png to 000_5.png (its references), 001_0.png and so on",
        lambda folder: all(any(folder.glob(f"[0-9][0-9][0-9]_{n}.png")) for n in (0, 1)),
    ),
    "cufed5-single": _Layout(
        _cufed5(1, _ONE_REFERENCE), "000_0.png (a target), 000_1.png (its reference) and so on"
    ),
    "wr-sr": _Layout(
        _input_and_ref("_ref"),
        "input/001.png, ref/001_ref.png and so on",
        lambda folder: _has("input")(folder) and any(folder.glob("ref/*_ref.*")),
    ),
    "cufed": _Layout(_input_and_ref(""), "input/NAME.png, ref/NAME.png", _has("input", "ref")),
    "lmr": _Layout(
        _lmr_test,
        "a folder for each group, named by five characters and its target's file name, such as "
        "0015_photo.jpg/photo.jpg, with the references beside the target",
        lambda folder: any(path.suffix.lower() in SUFFIXES for path in subfolders(folder)),
    ),
    "lmr-train": _Layout(
        _lmr_train,
        f"{_LMR_PHOTOS}/SCENE/FILE, and {_LMR_TABLE} with a header and rows of a target, "
        "five references, six (x, y) centres and the scene",
        lambda folder: _has(_LMR_TABLE)(folder) or _has(_LMR_PHOTOS)(folder),
    ),
    "div2k-c": _Layout(
        _div2k_c,
        "gt/NAME.png and corruptions/GaussianBlur/X2/NAME.png, for each corruption and scale",
        _has("gt", "corruptions"),
    ),
    "pairs": _Layout(
        _pairs,
        "clean/NAME.png, damaged/NAME.png and, if there are any, references/NAME/*.png",
        _has("clean", "damaged"),
    ),
}


def read_scenes(folder: PathLike, layout: str = "auto", scale: float = 1) -> list[Scene]:
    """`scale` picks the inputs in a set that has them at several."""
    folder, layout = as_path(folder), layout.lower()
    images_in(folder)  # Says why, if the folder cannot be read.
    if layout == "auto":
        layout = next((name for name in LAYOUTS if LAYOUTS[name].resembles(folder)), "scenes")
    if layout == "scenes":
        return find_scenes(folder)
    if layout not in LAYOUTS:
        raise RebairError(f"The layout must be auto, scenes, {', '.join(LAYOUTS)}, not '{layout}'.")
    try:
        if not (scenes := list(LAYOUTS[layout].read(folder, scale))):
            raise _Mismatch("it holds no such images")
    except _Mismatch as mismatch:
        raise RebairError(
            f"{folder} does not have the layout {layout}: {mismatch}. "
            f"Expected: {LAYOUTS[layout].expected}. For ordinary photos, use the layout scenes."
        ) from mismatch
    return scenes


def check_one_damage(scenes: list[Scene], degradation: str) -> None:
    """Refuse a degradation that would go unused."""
    if degradation != "bicubic" and all(scene.damaged for scene in scenes):
        raise RebairError(
            f"These photos come with their damaged inputs: leave out the degradation {degradation}."
        )
