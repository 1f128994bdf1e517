"""From uploaded files to a restored file, and to the pictures that the page shows."""

import os
import re
import shutil
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

from PIL import Image

from rebair_sdk import RebairError, RebairWarning, Restorer, Result
from rebair_sdk.errors import first_line
from rebair_sdk.inference.comparison import as_pil
from rebair_sdk.io import check_writable, lossless_suffix, read_picture
from rebair_sdk.ops.tiling import ON_TILE
from rebair_sdk.samples import LEFT, RIGHT

MOST_REFERENCES, EXAMPLE_SCALE = 100, 4
_PREVIEW_SIDE, _CROP_SIDE = 1600, 320


@dataclass
class Restored:
    """What is kept of a result while a page shows it."""

    file: Path
    lines: list[str]
    pictures: dict[str, Image.Image]
    """Input, backbone and result, each at its own size."""
    usage: Image.Image
    support: Image.Image

    @property
    def size(self) -> tuple[int, int]:
        return self.pictures["result"].size

    def preview(self, which: str) -> Image.Image:
        return self.pictures[which].resize(_preview_size(self.size), reducing_gap=3)

    def crop(self, which: str, centre: Sequence[float]) -> Image.Image:
        """In the result's pixels, around a point (x, y) in 0..1."""
        picture, size = self.pictures[which], [min(n, _CROP_SIDE) for n in self.size]
        left, top = (
            min(max(round(at * whole - part / 2), 0), whole - part)
            for at, whole, part in zip(centre, self.size, size, strict=True)
        )
        (width, height), (w, h) = self.size, picture.size
        right, bottom = left + size[0], top + size[1]
        box = left * w / width, top * h / height, right * w / width, bottom * h / height
        if picture.size == self.size:
            return picture.crop(box)
        return picture.resize((size[0], size[1]), box=box)

    def place_of(self, x: float, y: float) -> tuple[float, float]:
        """From a preview's pixels to 0..1."""
        width, height = _preview_size(self.size)
        return x / width, y / height


class Work:
    """One restorer, which takes one photo at a time. Files are uploads, inside `folder`."""

    def __init__(self, restorer: Restorer, folder: Path, keep_private: bool = False) -> None:
        self.restorer, self._folder, self._keep_private = restorer, folder, keep_private
        self._stopped = Event()

    def example(self) -> tuple[Path, Path]:
        """The left photo of the demo pair, shrunk, and the right one."""
        folder = Path(mkdtemp(dir=self._folder))
        with Image.open(LEFT) as photo:
            small = photo.resize((photo.width // EXAMPLE_SCALE, photo.height // EXAMPLE_SCALE))
        small.save(folder / "motorcycle.png")
        return folder / "motorcycle.png", shutil.copyfile(RIGHT, folder / "second-view.png")

    def preview(self, photo: str) -> tuple[Image.Image, tuple[int, int]]:
        """The photo to paint on, upright, and its true width and height."""
        whole = as_pil(read_picture(photo))
        return whole.resize(_preview_size(whole.size, 800, enlarge=True)), whole.size

    def restore(
        self,
        photo: str | None,
        references: Sequence[str],
        scale: float,
        strength: float,
        mask: Image.Image | None,
        report: Callable[[float, str], object],
    ) -> Restored:
        """`report` is told how far a step is, in 0..1, and what it does."""
        if not photo:
            raise RebairError("Choose a photo first.")
        if len(references) > MOST_REFERENCES:
            raise RebairError(
                f"There are {len(references)} references; the limit is {MOST_REFERENCES}."
            )
        self._stopped.clear()
        report(0, "Reading the photos")
        source, files = Path(photo), [Path(name) for name in references]
        name = Path(f"{source.stem}-restored{lossless_suffix(source)}")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RebairWarning)
            picture = read_picture(source, scale=scale)
            height, width = self.restorer.output_size(picture.colour, scale)
            check_writable(picture, (height, width), name)

            def on_tile(step: str, done: int, total: int) -> None:
                if self._stopped.is_set():
                    raise RebairError("Stopped.")
                report(done / total, f"Restoring to {width}x{height}: {step}")

            token = ON_TILE.set(on_tile)
            try:
                on_tile("backbone", 0, 1)
                result = self.restorer.restore(picture, files, scale, strength, mask)
                on_tile("saving", 1, 1)
            finally:
                ON_TILE.reset(token)
        lines = [f"Restored to {width}x{height}.", *result.summary]
        if not (files and self.restorer.addon):
            lines[1:] = ["No references were used, so this is the backbone's result."]
        lines += dict.fromkeys(str(w.message) for w in caught if w.category is RebairWarning)
        if picture.metadata.has_private and not self._keep_private:
            lines.append("The GPS position and serial numbers were left out of the file.")
        return self._kept(result, name, lines)

    def stop(self) -> None:
        """End the running restoration at its next tile."""
        self._stopped.set()

    def sentence(self, error: Exception) -> str:
        if isinstance(error, RebairError):
            return self._without_folders(str(error))
        return self._without_folders(f"It failed with {type(error).__name__}: {first_line(error)}.")

    def _kept(self, result: Result, name: Path, lines: list[str]) -> Restored:
        file = Path(mkdtemp(dir=self._folder)) / name
        result.save(file, keep_private=self._keep_private)
        pictures: dict[str, Image.Image] = {
            which: result.to_pil(which) for which in ("input", "backbone", "result")
        }
        lines = [self._without_folders(line) for line in lines]
        restored = Restored(file, lines, pictures, result.usage_map(), result.support_map())
        # Results can take a gigabyte each, so one goes as soon as no page shows it.
        weakref.finalize(restored, shutil.rmtree, file.parent, ignore_errors=True)
        return restored

    def _without_folders(self, text: str) -> str:
        """Users know their files by name, and not by where an upload was put."""
        return re.sub(re.escape(f"{self._folder}{os.sep}") + r"\w+[/\\]", "", text)


def _preview_size(
    size: tuple[int, int], side: int = _PREVIEW_SIDE, enlarge: bool = False
) -> tuple[int, int]:
    factor = side / max(size) if enlarge else min(side / max(size), 1)
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)
