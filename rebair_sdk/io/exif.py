"""EXIF tags. Pillow carries them, since OpenImageIO drops and misplaces some as it writes."""

from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

from rebair_sdk.io import colour_spaces
from rebair_sdk.ops.sizes import Size

Tags = dict[int, Any]
"""By number. `IFD.Exif` and `IFD.GPSInfo` hold further ones. Text may be bytes."""

# The other main tags describe how the file's pixels are stored and turned.
_ABOUT_THE_PHOTO = {
    *(Base.ImageDescription, Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist),
    *(Base.Copyright, Base.HostComputer, Base.DocumentName, Base.Rating, Base.RatingPercent),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit),
    *range(Base.XPTitle, Base.XPSubject + 1),
}
# Maker notes hold serial numbers and positions, each maker's in a form of its own.
_PRIVATE = {
    *(Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraSerialNumber),
    *(Base.CameraOwnerName, Base.ImageUniqueID, Base.MakerNote),
}
_LONGEST_IN_JPEG = 65_000
_INCH, _CENTIMETRE = 2, 3
_NOT_SRGB = 0xFFFF


def kept(exif: Image.Exif) -> Tags:
    """What still holds once the picture is upright and restored."""
    tags = {tag: _as_stored(exif[tag]) for tag in exif if tag in _ABOUT_THE_PHOTO}
    for pointer in (IFD.Exif, IFD.GPSInfo):
        found = exif.get_ifd(pointer).items()
        if inner := {tag: _as_stored(value) for tag, value in found if tag != IFD.Interop}:
            tags[pointer] = inner
    if len(to_bytes(tags)) > _LONGEST_IN_JPEG:
        tags.get(IFD.Exif, {}).pop(Base.MakerNote, None)
    return tags


def _as_stored(value: Any) -> Any:
    """Pillow reads any text as Latin-1, but would write what is not ASCII as question marks."""
    if not isinstance(value, str) or value.isascii():
        return value
    return value.encode("latin-1" if max(value) <= "\xff" else "utf-8")


def text_of(value: str | bytes) -> str:
    """EXIF and IPTC text is UTF-8 today, and was mostly Windows' own before."""
    try:
        return value if isinstance(value, str) else value.decode()
    except UnicodeDecodeError:
        assert isinstance(value, bytes)
        return value.decode("cp1252", "replace")


def to_bytes(tags: Tags) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes() if tags else b""


def without_private(tags: Tags) -> Tags:
    public = {tag: value for tag, value in tags.items() if tag not in (IFD.GPSInfo, IFD.Exif)}
    inner = {tag: value for tag, value in tags.get(IFD.Exif, {}).items() if tag not in _PRIVATE}
    return public | ({IFD.Exif: inner} if inner else {})


def for_result(tags: Tags, size: Size, stamp: str | None) -> Tags:
    """With the new size, and `stamp` added to the name of the software."""
    tags = dict(tags)
    if Base.ExifImageWidth in (inner := tags.get(IFD.Exif, {})):
        tags[IFD.Exif] = inner | {Base.ExifImageHeight: size[0], Base.ExifImageWidth: size[1]}
    if stamp:
        name = tags.get(Base.Software)
        names = text_of(name) if isinstance(name, str | bytes) else "", stamp
        tags[Base.Software] = "; ".join(filter(None, names)).encode()
    return tags


def dpi(tags: Tags) -> tuple[float, float] | None:
    inches = {_INCH: 1, _CENTIMETRE: 2.54}.get(tags.get(Base.ResolutionUnit, _INCH), 0)
    x, y = (float(tags.get(tag, 0)) * inches for tag in (Base.XResolution, Base.YResolution))
    return (x, y) if 1 <= x < 2**16 - 1 and 1 <= y < 2**16 - 1 else None


def resolution_tags(x: float, y: float) -> Tags:
    """Rounded, since PNG and BMP count whole pixels to the metre."""
    return {
        Base.XResolution: round(x, 1),
        Base.YResolution: round(y, 1),
        Base.ResolutionUnit: _INCH,
    }


def stated_profile(exif: Image.Exif, grey: bool) -> bytes | None:
    """Cameras that are set to Adobe RGB say so here, and embed no profile."""
    inner = exif.get_ifd(IFD.Exif)
    if inner.get(Base.ColorSpace, _NOT_SRGB) == 1:
        return None
    index = exif.get_ifd(IFD.Interop).get(Interop.InteropIndex) if IFD.Interop in inner else None
    if index == "R03" or inner.get(Base.ColorSpace) == 2:
        curve = colour_spaces.gamma_curve(colour_spaces.ADOBE_GAMMA)
        return colour_spaces.profile_for(colour_spaces.ADOBE_PRIMARIES, curve, grey)
    primaries = *exif.get(Base.PrimaryChromaticities, ()), *exif.get(Base.WhitePoint, ())
    gamma = float(inner.get(Base.Gamma, 0))
    curve = colour_spaces.gamma_curve(gamma) if gamma else colour_spaces.SRGB_CURVE
    return colour_spaces.profile_for(primaries, curve, grey)
