"""What `restore` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.inference import comparison
from rebair_sdk.inference.pipeline import PipelineOutput
from rebair_sdk.inference.usage import Detail, ReferenceUse, in_words, summarise_use
from rebair_sdk.io import Picture, write_picture
from rebair_sdk.io.file_objects import BinaryFile
from rebair_sdk.io.normalization import Normalized
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.utils.files import PathLike

_VERSIONS = {"input": "input_image", "backbone": "backbone_image", "result": "image"}
_LONGEST_SIDE_SHOWN = 1600
"""A notebook keeps what it shows in its file."""


@dataclass(frozen=True)
class Result:
    """Its images are 1 x C x H x W without alpha, unclamped, in the input's units."""

    references: tuple[ReferenceUse, ...]
    """In the order given."""
    adaptation: str | None
    """What test-time adaptation did, in words."""
    input_image: Tensor = field(repr=False)
    _picture: Picture = field(repr=False)
    _plain: Normalized = field(repr=False)
    _restored: Tensor = field(repr=False)
    _detail: Detail = field(repr=False)

    @classmethod
    def of(
        cls,
        source: Picture,
        normalized: Normalized,
        outcome: PipelineOutput,
        names: Sequence[str],
        note: str | None,
        held_back: str | None = None,
        sources: Sequence[Path] = (),
    ) -> Self:
        """`held_back` says how the user's options limit references. `sources` are further files."""
        size = size_of(outcome.image)
        alpha = None if source.alpha is None else resize(source.alpha, size).clamp_(0, 1)
        # A reference that came from a file is named by its path.
        originals = *source.originals, *sources, *(Path(name).absolute() for name in names)
        colour = normalized.undo(outcome.image.cpu())
        picture = replace(source, colour=colour, alpha=alpha, originals=originals)
        detail = Detail.of(outcome)
        uses = tuple(summarise_use(names, outcome, detail.added, held_back))
        return cls(uses, note, source.colour, picture, normalized, outcome.restored.cpu(), detail)

    @property
    def image(self) -> Tensor:
        return self._picture.colour

    @cached_property
    def backbone_image(self) -> Tensor:
        """The result without references."""
        return self._plain.undo(self._restored)

    @property
    def matched(self) -> bool:
        return any(use.matched for use in self.references)

    @property
    def added(self) -> Tensor:
        """H/4 x W/4: the RMS of what references changed, where 1 is from black to white."""
        return self._detail.added

    @property
    def support(self) -> Tensor:
        """H/4 x W/4: 1 where the input bears the detail out, 0 where it rests on references."""
        return self._detail.support

    @property
    def summary(self) -> list[str]:
        """What adaptation and each reference did, a sentence to a line."""
        return [*filter(None, [self.adaptation]), *in_words(self.references, self._detail)]

    def to_pil(self, which: Literal["result", "backbone", "input"] = "result") -> Image.Image:
        """In 8 bits, as a screen shows it. Its colour profile is in `info`."""
        picture = self._version(which)
        alpha = picture.alpha
        alpha = None if alpha is None else resize(alpha, size_of(picture.colour))
        return comparison.as_pil(replace(picture, alpha=alpha))

    def comparison(self) -> Image.Image:
        """Input, backbone and result side by side, with a zoomed crop and the two maps."""
        return comparison.as_pil(self._comparison())

    def usage_map(self) -> Image.Image:
        """The result in grey, tinted where each reference was used, with a legend."""
        return comparison.usage_panel(self._picture.displayed(), self.references)

    def support_map(self) -> Image.Image:
        """The result in grey: blue where the input bears the new detail out, else orange."""
        return comparison.support_panel(self._picture.displayed(), self._detail)

    def _repr_png_(self) -> bytes:
        shown, file = self.to_pil(), BytesIO()
        shown.thumbnail((_LONGEST_SIDE_SHOWN,) * 2)
        shown.save(file, "PNG")
        return file.getvalue()

    def to_array(self) -> NDArray[Any]:
        """H x W x C, with the input's number type and its alpha."""
        return self._picture.to_array()

    def save(
        self,
        path: PathLike | BinaryFile,
        *,
        format: str | None = None,
        stamp: str | None = None,
        keep_private: bool = False,
        overwrite: bool = True,
    ) -> None:
        """Write the image in the format that the suffix names, but never over its own sources.

        Args:
            format: For a binary file object, such as "png".
            stamp: Joins its Software tag.
            keep_private: Keep the input's GPS position and serial numbers.
            overwrite: Whether any other file of that name is replaced.
        """
        write_picture(
            self._picture,
            path,
            stamp,
            format=format,
            keep_private=keep_private,
            overwrite=overwrite,
        )

    def save_comparison(
        self,
        path: PathLike | BinaryFile,
        *,
        format: str | None = None,
        stamp: str | None = None,
        overwrite: bool = True,
    ) -> None:
        """Write the `comparison`."""
        write_picture(self._comparison(), path, stamp, format=format, overwrite=overwrite)

    def _version(self, which: str) -> Picture:
        if which not in _VERSIONS:
            raise RebairError(f"A result has the pictures {', '.join(_VERSIONS)}, not {which!r}.")
        return replace(self._picture, colour=getattr(self, _VERSIONS[which]))

    def _comparison(self) -> Picture:
        pictures = [self._version(which) for which in _VERSIONS]
        return comparison.comparison_picture(pictures, self.references, self._detail)
