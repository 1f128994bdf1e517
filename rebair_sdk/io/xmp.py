"""XMP packets, where editors keep captions, keywords and rights."""

import re
from collections.abc import Callable, Mapping, Sequence
from xml.dom import minidom
from xml.sax.saxutils import escape

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
}
_LISTS = {"dc:creator": "Seq", "dc:subject": "Bag"}
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()

# Gain maps, depth maps and videos that follow the original, and edits that would be applied again.
_STALE_NAMESPACES = re.compile(
    r"hdr-?gain-?map|camera-raw-|darktable|xmp/note|google\.com/photos/(?!1\.0/panorama)", re.I
)
_STALE_NAMES = {
    *("Orientation", "ImageWidth", "ImageLength", "PixelXDimension", "PixelYDimension"),
    *("Thumbnails", "ICCProfile", "ColorMode", "DocumentAncestors", "LegacyIPTCDigest"),
}
PRIVATE_NAMES = re.compile(
    "gps|latitude|longitude|altitude|serial|camera(uu)?id|uniqueid|(?<!copyright)ownername|makernote",
    re.I,
)
"""Makers invent their own names, so these are parts of names."""


def kept(packet: bytes) -> bytes:
    """What still holds once the picture is upright and restored."""
    packet = packet.strip(b"\0 \r\n")
    return _without(
        packet and _serialised(_parsed(packet)),
        lambda space, name: name in _STALE_NAMES or bool(_STALE_NAMESPACES.search(space)),
    )


def without_private(packet: bytes) -> bytes:
    return _without(packet, lambda space, name: bool(PRIVATE_NAMES.search(name)))


def completed(packet: bytes, fields: Mapping[str, Sequence[str]]) -> bytes:
    """With those of `fields`, such as dc:rights, that it lacks."""
    if not fields:
        return packet
    document = _parsed(packet or _EMPTY)
    present = {(node.namespaceURI, node.localName) for node in _properties(document)}
    added = "".join(
        _property(name, values)
        for name, values in fields.items()
        if (_NAMESPACES[name.partition(":")[0]], name.partition(":")[2]) not in present
    )
    spaces = "".join(f' xmlns:{key}="{uri}"' for key, uri in {"rdf": _RDF, **_NAMESPACES}.items())
    part = _parsed(f'<rdf:Description rdf:about=""{spaces}>{added}</rdf:Description>'.encode())
    if added and part.documentElement:
        document.getElementsByTagNameNS(_RDF, "RDF")[0].appendChild(part.documentElement)
    return _serialised(document)


def _property(name: str, values: Sequence[str]) -> str:
    values = [escape(re.sub("[\0-\x08\x0b-\x1f]", "", value)) for value in values]
    if not name.startswith("dc:"):
        return f"<{name}>{values[0]}</{name}>"
    kind, start = (_LISTS[name], "") if name in _LISTS else ("Alt", ' xml:lang="x-default"')
    items = "".join(f"<rdf:li{start}>{value}</rdf:li>" for value in values)
    return f"<{name}><rdf:{kind}>{items}</rdf:{kind}></{name}>"


def _without(packet: bytes, unwanted: Callable[[str, str], bool]) -> bytes:
    if not packet:
        return packet
    document, changed = _parsed(packet), False
    for node in _properties(document):
        is_declaration = node.prefix == "xmlns"
        # Readers look for a gain map by the mere name of its namespace.
        names = (node.nodeValue, "") if is_declaration else (node.namespaceURI, node.localName)
        if unwanted(names[0] or "", names[1] or ""):
            changed = True
            if isinstance(node, minidom.Attr) and node.ownerElement:
                node.ownerElement.removeAttributeNode(node)
            elif isinstance(node, minidom.Element) and node.parentNode:
                node.parentNode.removeChild(node)
    return _serialised(document) if changed else packet


def _properties(document: minidom.Document) -> list[minidom.Element | minidom.Attr]:
    """XMP may write each as an element or as an attribute."""
    elements = document.getElementsByTagName("*")
    return [*elements, *(a for element in elements for a in element.attributes.values())]


def _parsed(packet: bytes) -> minidom.Document:
    if b"<!DOCTYPE" in packet:
        raise ValueError("it defines entities")
    return minidom.parseString(packet)


def _serialised(document: minidom.Document) -> bytes:
    return "".join(node.toxml() for node in document.childNodes).encode()
