"""What a file says about its picture is kept, but for what is private."""

import struct
import warnings

import numpy as np
import OpenImageIO as oiio
import pillow_heif
import pytest
import tifffile
from PIL import Image, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from torch import nn

from rebair_sdk import RebairWarning, wrap
from rebair_sdk.io import SUFFIXES, read_picture, write_picture

XMP = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
  xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:e="http://ns.adobe.com/exif/1.0/"
  xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
  xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" xmlns:dji="http://www.dji.com/drone-dji/1.0/"
  hdrgm:Version="1.0" tiff:Orientation="1" e:GPSLatitude="SECRET1" dji:AbsoluteAltitude="SECRET2">
<aux:SerialNumber>SECRET3</aux:SerialNumber>
<dc:rights><rdf:Alt><rdf:li xml:lang="x-default">© Café &amp; Co</rdf:li></rdf:Alt></dc:rights>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()
RECORDS = {120: "Le port, été".encode("cp1252"), 116: b"Older rights", 25: b"boats"}
IPTC = b"".join(struct.pack(">BBBH", 28, 2, n, len(text)) + text for n, text in RECORDS.items())
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)


def tagged(path):
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Artist: "Café".encode()})
    exif[IFD.Exif] = {Base.BodySerialNumber: "SECRET4", Base.MakerNote: b"SECRET5"}
    exif[IFD.Exif] |= {Base.LensSerialNumber: "SECRET6", Base.LensModel: "Wide"}
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "SECRET7", GPS.GPSLatitude: (1.0, 2.0, 3.0)}
    image, text = Image.fromarray(PIXELS), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    text.add_text("exif:GPSLongitude", "SECRET8")
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, exif=exif.tobytes(), xmp=XMP)
    elif path.suffix == ".tif":
        exif[Base.XMLPacket] = XMP
        image.save(path, tiffinfo=dict(exif))
    else:
        image.save(path, exif=exif.tobytes(), xmp=XMP, pnginfo=text)
    return path


def copied(source, output, **options):
    with warnings.catch_warnings(action="error"):
        write_picture(read_picture(source), output, **options)
    return output


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != ".bmp"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
def test_only_position_and_serial_numbers_are_left_out(tmp_path, source, suffix):
    path, output = tagged(tmp_path / f"in{source}"), tmp_path / f"out{suffix}"
    assert read_picture(path).metadata.has_private
    content = copied(path, output).read_bytes()
    for part in ("SECRET", "hdrgm", "hdr-gain-map", "tiff:Orientation"):
        assert part.encode() not in content
    for part in ("Acme", "Wide", "Café\0" if suffix != ".exr" else "Café", "© Café &amp; Co"):
        assert part.encode() in content
    assert not read_picture(output).metadata.has_private
    content = copied(path, output, keep_private=True).read_bytes()
    assert all(b"SECRET%d" % number in content for number in range(1, 8))


@pytest.mark.parametrize("command", ["restore", "degrade"])
def test_a_run_says_once_what_it_left_out(rebair, tmp_path, command):
    photos = [tagged(tmp_path / name) for name in ("a.jpg", "b.webp")]
    status, out, _ = rebair(command, *photos, "-o", tmp_path / "out")
    assert (status, out.count("--keep-private")) == (0, 1)
    assert b"SECRET" not in (tmp_path / "out/a.png").read_bytes()
    _, out, _ = rebair(command, *photos, "-o", tmp_path / "out", "--keep-private", "--overwrite")
    assert "left out" not in out
    assert b"SECRET7" in (tmp_path / "out/a.png").read_bytes()
    Image.fromarray(PIXELS).save(tmp_path / "plain.png")
    assert "left out" not in rebair(command, tmp_path / "plain.png", "-o", tmp_path / "out")[1]


def test_a_result_with_private_tags_is_not_done_for_a_run_without(rebair, tmp_path):
    command = "restore", tagged(tmp_path / "a.jpg"), "-o", tmp_path / "out"
    assert (rebair(*command, "--keep-private")[0], rebair(*command)[0]) == (0, 1)


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".png", ".webp"])
@pytest.mark.parametrize("source", [".jpg", ".tif"])
def test_iptc_is_kept_and_completes_xmp(tmp_path, source, suffix):
    path = tmp_path / f"in{source}"
    if source == ".tif":
        words = np.frombuffer(IPTC + bytes(-len(IPTC) % 4), "<u4")
        tags = [(33723, "I", len(words), words), (700, "B", len(XMP), XMP)]
        tifffile.imwrite(path, PIXELS, extratags=tags, bigtiff=True)
    else:
        block = b"Photoshop 3.0\x008BIM\4\4\0\0" + len(IPTC).to_bytes(4) + IPTC + b"\0"
        segment = b"\xff\xed" + (len(block) + 2).to_bytes(2) + block
        Image.fromarray(PIXELS).save(path, xmp=XMP, extra=segment)
    with Image.open(copied(path, tmp_path / f"out{suffix}")) as result:
        packet = result.info["xmp"].decode()
        assert ("Le port, été" in packet, "boats" in packet, "Older" in packet) == (1, 1, 0)
        if suffix in (".jpg", ".tif"):
            assert IptcImagePlugin.getiptcinfo(result) == {(2, n): v for n, v in RECORDS.items()}


def test_a_pngs_text_and_a_jpegs_comment_are_kept(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Copyright", "© Café")
    text.add_text("Comment", "Scanned in 写真")
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=text)
    with Image.open(copied(tmp_path / "a.png", tmp_path / "b.png")) as result:
        assert result.text["Copyright"] == "© Café"
    assert "© Café".encode() in copied(tmp_path / "a.png", tmp_path / "c.jpg").read_bytes()
    with Image.open(copied(tmp_path / "c.jpg", tmp_path / "d.png")) as result:
        assert result.text["Comment"] == "Scanned in 写真"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".bmp"])
def test_the_print_resolution_is_kept(tmp_path, source, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"in{source}", dpi=(300, 600))
    with Image.open(copied(path, tmp_path / f"out{suffix}")) as result:
        assert tuple(map(float, result.info["dpi"])) == pytest.approx((300, 600), abs=0.02)


def test_the_resolution_turns_with_the_picture_and_none_is_made_up(tmp_path):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    for options, due in [({"dpi": (300, 600)}, [600, 300]), ({}, [])]:
        Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif, **options)
        with Image.open(copied(tmp_path / "a.jpg", tmp_path / "b.png")) as result:
            assert [round(side) for side in result.info.get("dpi", ())] == due


def test_damaged_xmp_is_left_out_with_a_word(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", xmp=XMP[:-200])
    with pytest.warns(RebairWarning, match=r"XMP data of .*a\.jpg is damaged"):
        assert not read_picture(tmp_path / "a.jpg").metadata.xmp


def test_an_exrs_windows_grow_with_it_and_its_position_is_left_out(tmp_path):
    spec = oiio.ImageSpec(8, 6, 3, "half")
    spec.x, spec.y, spec.full_x, spec.full_y, spec.full_width, spec.full_height = 3, -2, 1, 0, 20, 9
    spec.attribute("latitude", 48.5)
    spec.attribute("cameraSerialNumber", "SECRET")
    oiio.ImageBuf(spec, True).write(str(tmp_path / "a.exr"))
    wrap(nn.Upsample(scale_factor=2), addon=None).restore(tmp_path / "a.exr").save(
        tmp_path / "b.exr"
    )
    saved = oiio.ImageBuf(str(tmp_path / "b.exr")).spec()
    assert (saved.roi, saved.roi_full) == (
        oiio.ROI(6, 22, -4, 8, 0, 1, 0, 3),
        oiio.ROI(2, 42, 0, 18, 0, 1, 0, 3),
    )
    assert saved.getattribute("latitude") is saved.getattribute("cameraSerialNumber") is None
