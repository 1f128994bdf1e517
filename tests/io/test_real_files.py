"""Files as cameras, phones and editors save them, through `restore` and back."""

import struct
import sys

import numpy as np
import OpenImageIO as oiio
import pillow_heif
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from helpers import Shift, stereo_pair
from rebair_sdk import RebairError, RebairWarning, psnr, wrap
from rebair_sdk.io import Picture, read_photo, read_picture, write_picture
from rebair_sdk.io.tone_curves import Curve, from_srgb, to_srgb
from rebair_sdk.ops import resize
from rebair_sdk.testing import photo

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Its pixels are stored as blue, green, red.
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", precision="fp32", device="cpu")


def as_pil(image):
    return Image.fromarray(Picture(image).to_array())


def camera_tags():
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Software: "Firmware 2", Base.Orientation: 6})
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2020:01:02 03:04:05",
        Base.ISOSpeedRatings: 200,
        Base.FNumber: IFDRational(2),
        Base.LensModel: "Wide",
        Base.ExifImageWidth: 16,
        Base.ExifImageHeight: 12,
    }
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return exif.tobytes()


def save_heic(image, path, **options):
    pillow_heif.from_pillow(image).save(path, quality=-1, chroma=444, **options)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".JPG", ".png", ".tif", ".webp", ".HEIC"])
def test_the_result_is_upright_and_keeps_the_cameras_tags(restorer, tmp_path, source, suffix):
    save = save_heic if source == ".HEIC" else Image.Image.save
    save(as_pil(photo(12, 16)), path := tmp_path / f"写真 1{source}", exif=camera_tags())
    restorer.restore(path).save(output := tmp_path / f"out{suffix}", keep_private=True)
    with Image.open(output) as opened:
        exif = opened.getexif()
        assert (opened.size, exif.get(Base.Orientation, 1)) == ((48, 64), 1)
        assert (exif[Base.Make], exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef]) == ("Acme", "N")
        tags = exif.get_ifd(IFD.Exif)
        assert (tags[Base.DateTimeOriginal], tags[Base.LensModel]) == (
            "2020:01:02 03:04:05",
            "Wide",
        )
        assert tags[Base.FNumber] == 2
        assert tags[Base.ISOSpeedRatings] == 200
        assert tags.get(Base.ExifImageWidth, 48) == 48


def test_damaged_tags_do_not_cost_the_photo(tmp_path):
    as_pil(photo(12, 16)).save(tmp_path / "a.png", exif=b"Exif\0\0" + b"nonsense" * 4)
    with pytest.warns(RebairWarning, match=r"a\.png is damaged"):
        assert torch.equal(read_picture(tmp_path / "a.png").colour, photo(12, 16))


def test_heic_keeps_its_depth_and_profile_or_says_what_is_wrong(tmp_path, monkeypatch):
    pixels, path = Picture(photo(64, 64), storage=np.uint16).to_array(), tmp_path / "a.heic"
    pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes()).save(
        path, icc_profile=SWAPPED, quality=-1, chroma=444
    )
    picture = read_picture(path)
    assert (picture.storage, picture.icc_profile) == (np.uint16, SWAPPED)
    assert (picture.colour - photo(64, 64)).abs().max() < 0.01
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(RebairError, match=r"a\.heic: it is damaged"):
        read_picture(path)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(RebairError, match=r"a\.heic needs the extra `heic`"):
        read_picture(path)


@pytest.mark.parametrize("tagged", ["input", "reference"])
def test_a_reference_is_brought_to_the_inputs_profile(tmp_path, tagged):
    seen = []

    class Witness(Shift):
        def prepare_reference(self, reference, scale):
            seen.append(reference)

    as_pil(photo(20, 20)).save(path := tmp_path / "swapped.png", icc_profile=SWAPPED)
    pair = (path, photo(20, 20)) if tagged == "input" else (photo(20, 20), path)
    wrap("tiny-edsr-x2", matchers=Witness(), device="cpu").restore(*pair)
    torch.testing.assert_close(seen, [photo(20, 20).flip(1)], atol=1 / 255, rtol=0)


def test_cmyk_is_read_through_its_profile(tmp_path):
    """In this profile, every ink is grey."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = (
        b"mft1"
        + bytes([0, 0, 0, 0, 4, 3, 2, 0])
        + identity
        + 4 * ramp
        + b"\x80" * 3
        + b"\0\x80\x80" * 15
        + 3 * ramp
    )
    body = struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    header = struct.pack(">I4xI", 128 + len(body), 0x02400000) + b"prtrCMYKLab " + SRGB[24:128]
    Image.new("CMYK", (16, 16), (90, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=header + body)
    picture = read_picture(tmp_path / "a.jpg")
    assert picture.icc_profile is None
    assert picture.colour.diff(dim=1).abs().max() < 0.02


def test_a_grey_photo_in_rgb_takes_no_colour_from_its_reference(restorer):
    image, _, reference = stereo_pair()
    result = restorer.restore(as_pil(image).convert("L").convert("RGB"), [reference])
    assert result.matched
    assert result.image.shape[1] == 3
    assert not result.image.diff(dim=1).any()


@pytest.mark.parametrize("hidden", [(0, 0, 0), (0, 255, 0)])
def test_hidden_colours_leave_no_fringe(restorer, hidden):
    y, x = np.mgrid[:32, :32]
    disc = (np.hypot(x - 16, y - 16) < 10)[..., None]
    result = restorer.restore(np.where(disc, (200, 60, 90, 255), (*hidden, 0)).astype(np.uint8))
    pixels = result.to_array().astype(int)
    assert {0, 255} < set(pixels[..., 3].ravel())
    assert np.abs(pixels[pixels[..., 3] > 0][:, :3] - (200, 60, 90)).max() <= 3


def test_premultiplied_colour_is_divided_for_png(tmp_path):
    alpha = torch.full((1, 1, 9, 9), 0.4)
    for suffix in (".exr", ".tif"):
        linear = suffix == ".exr"
        colour = (from_srgb(photo(9, 9)) if linear else photo(9, 9)) * alpha
        picture = Picture(colour, alpha, np.uint16, linear=linear, premultiplied=True)
        write_picture(picture, tmp_path / f"a{suffix}")
        write_picture(read_picture(tmp_path / f"a{suffix}"), tmp_path / "b.png")
        assert (read_photo(tmp_path / "b.png") - photo(9, 9)).abs().max() < 1e-3


@given(exposure=st.floats(-12, 12), spread=st.floats(0, 6))
def test_the_curve_is_reversible(exposure, spread):
    light = (exposure + spread * torch.randn(1, 3, 9, 9)).exp()
    light[..., 0, :2] = torch.tensor([0, -0.1]) * light.median()
    curve = Curve.fit(light)
    assert curve.encode(light).max() == pytest.approx(1)
    torch.testing.assert_close(curve.decode(curve.encode(light)), light, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("suffix", "storage"), [(".exr", np.float16), (".tif", np.float32)])
@pytest.mark.parametrize("exposure", [1, 300])
def test_linear_light_beats_bicubic_and_keeps_its_highlights(
    restorer, tmp_path, suffix, storage, exposure
):
    def lit(picture):
        return exposure * from_srgb(1.5 * picture) ** 1.5

    def score(light):
        return psnr(to_srgb(light / exposure) / 2, to_srgb(target / exposure) / 2)

    target, reference = map(lit, stereo_pair()[1:])
    image = resize(target, (40, 52)).clamp(min=0)
    for name, light in {"in": image, "ref": reference}.items():
        write_picture(Picture(light, storage=storage, linear=True), tmp_path / f"{name}{suffix}")
    result = restorer.restore(tmp_path / f"in{suffix}", [tmp_path / f"ref{suffix}"])
    result.save(tmp_path / f"out{suffix}")
    saved = read_picture(tmp_path / f"out{suffix}")
    assert saved.storage == storage
    assert image.max() < saved.colour.max() < 4 * target.max()
    assert score(saved.colour) > score(result.backbone_image) + 0.3
    assert score(result.backbone_image) > score(resize(image, (160, 208)))


def test_an_exr_keeps_its_header(restorer, tmp_path):
    buffer, primaries = oiio.ImageBuf(np.ones((9, 9, 3), np.float32)), tuple(np.arange(8) / 8)
    buffer.specmod().attribute("chromaticities", oiio.TypeDesc("float[8]"), primaries)
    buffer.write(str(tmp_path / "a.exr"))
    restorer.restore(tmp_path / "a.exr").save(tmp_path / "b.exr")
    assert oiio.ImageBuf(str(tmp_path / "b.exr")).spec()["chromaticities"] == primaries
