"""IPTC records: the older form of captions and rights, which only JPEG and TIFF can hold."""

import struct
from collections import defaultdict

from rebair_sdk.io.exif import text_of

PHOTOSHOP_RESOURCE = 0x0404

_XMP_NAMES = {
    5: "dc:title",
    25: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    95: "photoshop:State",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}


def as_xmp_fields(records: bytes) -> dict[str, list[str]]:
    fields, start = defaultdict(list), 0
    while records[start : start + 1] == b"\x1c":
        record, number, length = struct.unpack_from(">BBH", records, start + 1)
        start += 5 + length
        if record == 2 and number in _XMP_NAMES:
            fields[_XMP_NAMES[number]].append(text_of(records[start - length : start]))
    return fields


def as_jpeg_segment(records: bytes) -> bytes:
    """Pillow reads this segment, but writes only one that it is handed whole."""
    if not records:
        return b""
    content = b"Photoshop 3.0\x008BIM" + struct.pack(">H2xI", PHOTOSHOP_RESOURCE, len(records))
    content += records + bytes(len(records) % 2)
    return b"\xff\xed" + struct.pack(">H", len(content) + 2) + content
