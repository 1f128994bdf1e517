"""What a file says about its picture: the camera's tags, captions, rights and resolution."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from PIL import Image
from PIL.ExifTags import Base

from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.io import exif, iptc, xmp
from rebair_sdk.ops.sizes import Size

_XMP_NAMES = {
    "Title": "dc:title",
    "Author": "dc:creator",
    "Description": "dc:description",
    "Copyright": "dc:rights",
}
_COPIES_OF_TAGS = re.compile("raw profile type|xml:|exif|icc|png:|software$", re.I)


@dataclass(frozen=True)
class Metadata:
    tags: exif.Tags = field(default_factory=dict)
    xmp: bytes = b""
    iptc: bytes = b""
    text: dict[str, str] = field(default_factory=dict)
    """PNG's, by keyword. That of a JPEG's comment is Comment."""
    exr_header: tuple[tuple[str, str, Any], ...] = ()
    """The name, type and value of each attribute."""
    exr_windows: tuple[float, ...] = ()
    """The pixels' x and y, and the frame's x, y, width and height, in the pixels' own extent."""

    def without_private(self) -> Self:
        """Without the position, and what identifies the camera."""
        return replace(
            self,
            tags=exif.without_private(self.tags),
            xmp=xmp.without_private(self.xmp),
            text={k: v for k, v in self.text.items() if not xmp.PRIVATE_NAMES.search(k)},
            exr_header=tuple(a for a in self.exr_header if not xmp.PRIVATE_NAMES.search(a[0])),
        )

    @property
    def has_private(self) -> bool:
        public = self.without_private()
        # Sizes, since a tag of 0/0 does not equal itself.
        return len(repr(public)) < len(repr(self))

    def for_result(self, size: Size, stamp: str | None) -> Self:
        return replace(self, tags=exif.for_result(self.tags, size, stamp))


def gather(
    name: str,
    load_exif: Callable[[], Image.Exif],
    info: Mapping[Any, Any],
    text: Mapping[str, str] | None = None,
) -> Metadata:
    """`info` is as Pillow gives it. IPTC and text are repeated in XMP, which more formats hold."""
    tags: exif.Tags = {}
    with optional("EXIF", name):
        loaded = load_exif()
        found = exif.kept(loaded)
        if all(side > 1 for side in info.get("dpi", (0,))):
            found |= exif.resolution_tags(*map(float, info["dpi"]))
        if (dpi := exif.dpi(found)) and loaded.get(Base.Orientation) in (5, 6, 7, 8):
            found |= exif.resolution_tags(*dpi[::-1])
        tags = found
    text = {k: str(v) for k, v in (text or {}).items() if not _COPIES_OF_TAGS.match(k)}
    if isinstance(comment := info.get("comment"), bytes):
        text["Comment"] = exif.text_of(comment)
    fields = {_XMP_NAMES[key]: [value] for key, value in text.items() if key in _XMP_NAMES}
    records, packet = b"", b""
    with optional("IPTC", name):
        stored = info.get("photoshop", {}).get(iptc.PHOTOSHOP_RESOURCE, b"")
        fields |= iptc.as_xmp_fields(stored)
        records = stored
    with optional("XMP", name):
        stored = info.get("xmp") or info.get("XML:com.adobe.xmp") or b""
        kept = xmp.kept(stored.encode() if isinstance(stored, str) else stored)
        packet = xmp.completed(kept, fields)
    return Metadata(tags, packet or xmp.completed(b"", fields), records, text)


@contextmanager
def optional(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except (RebairError, MemoryError):
        raise
    except Exception as error:  # Damaged tags fail in many ways, and the pixels are still good.
        message = f"The {kind} data of {name} is damaged, and is left out: {first_line(error)}."
        warnings.warn(message, RebairWarning, stacklevel=2)


def parsed_exif(data: bytes | None) -> Image.Exif:
    parsed = Image.Exif()
    parsed.load(data or b"")
    return parsed
