"""A result shows the colours that its input showed, however the input stated them."""

import io

import numpy as np
import OpenImageIO as oiio
import pillow_heif
import pytest
import torch
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import IFD, Base
from torch import nn

from rebair_sdk import RebairError, wrap
from rebair_sdk.io import SUFFIXES, read_picture, write_picture
from rebair_sdk.io.tone_curves import from_srgb, to_srgb

COLOUR = (180, 110, 70)
P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329)
# The published matrices to linear sRGB.
FROM_P3 = torch.tensor([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
FROM_ADOBE = torch.tensor([[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]])
VALUES = torch.tensor(COLOUR) / 255
AS_P3 = to_srgb(FROM_P3 @ from_srgb(VALUES))


def png(path, mode="RGB", **chunks):
    info = PngImagePlugin.PngInfo()
    for kind, data in chunks.items():
        info.add(kind.encode(), bytes(data))
    Image.new(mode, (16, 16), COLOUR if mode == "RGB" else COLOUR[1]).save(
        path, "PNG", pnginfo=info
    )


def fixed(*numbers):
    return b"".join(round(number * 100_000).to_bytes(4) for number in numbers)


def heic(path, primaries=12, curve=13):
    image = pillow_heif.from_pillow(Image.new("RGB", (16, 16), COLOUR))
    image.save(path, quality=-1, color_primaries=primaries, transfer_characteristics=curve)


def avif(path, primaries=12, curve=13):
    Image.new("RGB", (16, 16), COLOUR).save(file := io.BytesIO(), "AVIF", quality=100)
    codes = bytes([0, primaries, 0, curve])
    path.write_bytes(file.getvalue().replace(b"nclx\0\1\0\r", b"nclx" + codes))


def adobe_jpeg(path):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"}}
    Image.new("RGB", (16, 16), COLOUR).save(path, "JPEG", exif=exif.tobytes(), quality=100)


def exr(path, name="chromaticities", kind="float[8]", value=P3):
    buffer = oiio.ImageBuf(np.tile(from_srgb(VALUES).numpy(), (16, 16, 1)))
    buffer.specmod().attribute(name, oiio.TypeDesc(kind), value)
    buffer.write(str(path), fileformat="openexr")


def shown(path):
    """The first pixel in sRGB, as a viewer that manages colour has it."""
    if path.suffix == ".exr":
        buffer = oiio.ImageBuf(str(path))
        light = torch.tensor(buffer.getpixel(0, 0))
        return to_srgb(FROM_P3 @ light if buffer.spec().getattribute("chromaticities") else light)
    if (picture := read_picture(path)).storage is np.uint8:
        with Image.open(path) as opened:
            image, profile = opened.copy(), opened.info.get("icc_profile")
    else:
        pixels = (picture.colour[0].permute(1, 2, 0) * 255).round().byte().numpy()
        image, profile = Image.fromarray(pixels), picture.icc_profile
    if profile:
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    return torch.tensor(image.convert("RGB").getpixel((0, 0))) / 255


STATED = {
    "cICP": (lambda path: png(path, cICP=[12, 13, 0, 1]), AS_P3),
    "cHRM": (lambda path: png(path, cHRM=fixed(*P3[6:], *P3[:6]), gAMA=fixed(1 / 2.2)), AS_P3),
    "gAMA": (lambda path: png(path, gAMA=fixed(1)), to_srgb(VALUES)),
    "grey gAMA": (lambda path: png(path, "L", gAMA=fixed(1 / 1.8)), to_srgb(VALUES[1] ** 1.8)),
    "HEIC": (heic, AS_P3),
    "AVIF": (avif, AS_P3),
    "EXIF": (adobe_jpeg, to_srgb(FROM_ADOBE @ VALUES**2.2)),
    "EXR": (exr, AS_P3),
    "named EXR": (lambda path: exr(path, "colorInteropID", "string", "lin_p3d65_scene"), AS_P3),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("way", STATED)
def test_stated_colour_is_kept_or_converted(tmp_path, way, suffix):
    make, due = STATED[way]
    make(path := tmp_path / "in.image")
    write_picture(read_picture(path), output := tmp_path / f"out{suffix}")
    if (way, suffix) == ("named EXR", ".exr"):
        assert oiio.ImageBuf(str(output)).spec()["colorInteropID"] == "lin_p3d65_scene"
    else:
        assert (shown(output) - due).abs().max() < 2.6 / 255


def test_a_png_with_a_profile_does_not_also_claim_srgb(tmp_path):
    heic(tmp_path / "a.heic")
    result = wrap(nn.Identity(), addon=None).restore(tmp_path / "a.heic")
    for save in (result.save, result.save_comparison):
        save(tmp_path / "b.png")
        with Image.open(tmp_path / "b.png") as saved:
            assert saved.info.keys() == {"icc_profile"}


def test_degrade_keeps_an_exrs_colours(rebair, tmp_path):
    exr(tmp_path / "a.exr")
    for name in ("b.exr", "b.png"):
        assert rebair("degrade", tmp_path / "a.exr", "-o", tmp_path / name)[0] == 0
        assert (shown(tmp_path / name) - AS_P3).abs().max() < 2 / 255


@pytest.mark.parametrize(
    "make",
    [
        lambda path: png(path, gAMA=fixed(1 / 2.2)),
        lambda path: png(path, sRGB=[0], gAMA=fixed(1)),
        lambda path: png(path, cICP=[1, 13, 0, 1]),
        lambda path: png(path, cHRM=bytes(32)),
        lambda path: heic(path, 2, 2),
    ],
)
def test_srgb_needs_no_profile(tmp_path, make):
    make(tmp_path / "a.image")
    assert read_picture(tmp_path / "a.image").icc_profile is None


@pytest.mark.parametrize("make", [heic, avif, lambda path, *codes: png(path, cICP=[*codes, 0, 1])])
def test_hdr_curves_are_refused_by_name(tmp_path, make):
    make(tmp_path / "a.image", 9, 16)
    with pytest.raises(RebairError, match=r"a\.image has the colour space HDR \(PQ\)"):
        read_picture(tmp_path / "a.image")
