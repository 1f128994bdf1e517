import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageOps

from rebair_sdk import RebairError, io
from rebair_sdk.io import Picture, as_picture, read_photo, read_picture, write_picture
from rebair_sdk.testing import photo


@pytest.fixture
def pil():
    return Image.fromarray(Picture(photo(24, 32)).to_array())


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("name", "storage"),
    [("a.png", np.uint8), ("ü 写真.PNG", np.uint16), ("a.tif", np.uint16), ("a.tiff", np.float32)],
)
def test_lossless_formats_keep_every_bit(tmp_path, name, storage, channels):
    values = np.random.default_rng(0).random((9, 7, channels))
    array = (values * (3 if storage is np.float32 else np.iinfo(storage).max)).astype(storage)
    write_picture(as_picture(array), tmp_path / name)
    back = read_picture(tmp_path / name).to_array()
    assert back.dtype == storage
    np.testing.assert_array_equal(back, array)


@pytest.mark.parametrize("suffix", io.SUFFIXES)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_format_is_written_and_read(tmp_path, suffix, channels):
    write_picture(Picture(photo(24, 32, channels), storage=np.uint16), tmp_path / f"a{suffix}")
    assert (read_photo(tmp_path / f"a{suffix}") - photo(24, 32, channels)).abs().mean() < 0.02


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(pil, tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = orientation
    pil.save(path, exif=exif, **({} if suffix == ".tif" else {"quality": 98}))
    with Image.open(path) as opened:
        expected = as_picture(np.asarray(ImageOps.exif_transpose(opened))).colour
    with Image.open(path) as opened:
        for source in (path, opened):
            torch.testing.assert_close(as_picture(source).colour, expected, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("P", ".png"),
        ("1", ".png"),
        ("CMYK", ".jpg"),
        ("CMYK", ".tif"),
        ("P", ".tif"),
        ("P", ".bmp"),
    ],
)
def test_other_colour_modes_look_as_they_do_in_a_viewer(pil, tmp_path, mode, suffix):
    pil.convert(mode).save(path := tmp_path / f"a{suffix}")
    with Image.open(path) as opened:
        expected = as_picture(opened).colour
    assert (read_picture(path).colour - expected).abs().max() < 0.02


def test_a_wrong_suffix_does_not_matter(pil, tmp_path):
    pil.save(tmp_path / "a.jpg", "PNG")
    assert torch.equal(read_picture(tmp_path / "a.jpg").colour, photo(24, 32))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_the_colour_profile_is_kept(pil, tmp_path, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    pil.save(tmp_path / "in.jpg", icc_profile=profile)
    write_picture(read_picture(tmp_path / "in.jpg"), tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as opened:
        assert opened.info["icc_profile"] == profile


@pytest.mark.parametrize("suffix", io.SUFFIXES)
def test_a_truncated_file_is_refused(tmp_path, suffix):
    write_picture(Picture(photo(200, 200)), path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(RebairError, match=f"cut{suffix}.*damaged"):
        read_picture(path)


@pytest.mark.parametrize("side", [20_000, 200_000])
def test_a_small_file_that_declares_a_huge_picture_is_refused(pil, tmp_path, side):
    pil.save(path := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = path.read_bytes()
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(RebairError, match=r"huge\.png.*(header claims|exceeds|limit is)"):
        read_picture(path)


def test_a_file_over_the_limit_is_refused(pil, tmp_path, monkeypatch):
    monkeypatch.setattr(io.picture, "MOST_PIXELS", 100)
    pil.save(tmp_path / "big.png")
    with pytest.raises(RebairError, match=r"big\.png has 32x24 pixels"):
        read_picture(tmp_path / "big.png")


@pytest.mark.parametrize(
    ("picture", "name", "message"),
    [
        (Picture(photo(4, 4) * torch.nan), "a.png", "not numbers"),
        (Picture(photo(4, 4), torch.zeros(1, 1, 4, 4)), "a.jpg", "transparency"),
        (Picture(photo(4, 4) * 50, linear=True), "a.png", "highlights would clip"),
        (Picture(photo(4, 4)), "a.txt", "must end in"),
        (Picture(torch.zeros(1, 3, 1, 20000)), "a.webp", "Cannot write"),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, picture, name, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(RebairError, match=message):
        write_picture(picture, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
