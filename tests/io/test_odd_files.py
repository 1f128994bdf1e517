"""Files that are sound but unusual give the picture that they define, or their real cause."""

import io
import struct

import cv2
import numpy as np
import OpenImageIO as oiio
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageFile
from torch import nn

from helpers import stereo_pair
from rebair_sdk import RebairError, psnr, wrap
from rebair_sdk.io import Picture, as_picture, read_picture, write_picture
from rebair_sdk.io.saved import software_of
from rebair_sdk.io.tone_curves import from_srgb
from rebair_sdk.ops import resize
from rebair_sdk.testing import photo

RGB = Picture(photo(24, 32)).to_array()
RGBA = np.dstack([RGB, RGB[::-1, :, 0]])
FRAMES = [Image.fromarray(RGB), Image.fromarray(255 - RGB)]


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", addon=None, precision="fp32", device="cpu")


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def odd_jpegs():
    plain = encoded(FRAMES[0], "JPEG")
    scan, table = plain.index(b"\xff\xda"), plain.index(b"\xff\xdb")
    gain_map = (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/" hdrgm:Version="1.0" '
        b'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"/>'
    )
    more = {"save_all": True, "append_images": [Image.new("L", (8, 6), 128)]}
    return {
        "zeroed scan fields": plain[: scan + 11] + bytes(3) + plain[scan + 14 :],
        "filler": plain[:table] + bytes(3) + plain[table:],
        "filler before the end": plain[:-2] + bytes(9) + plain[-2:],
        "a video behind it": plain + b"\0\0\0\x18ftypmp42" + bytes(99),
        "Ultra HDR": encoded(FRAMES[0], "MPO", xmp=gain_map, **more),
        "a preview": encoded(FRAMES[0], "MPO", **more),
    }


@pytest.mark.parametrize("oddity", odd_jpegs())
def test_a_sound_jpeg_gives_the_plain_ones_pixels(tmp_path, oddity):
    (tmp_path / "a.jpg").write_bytes(odd_jpegs()[oddity])
    due = np.asarray(Image.open(io.BytesIO(encoded(FRAMES[0], "JPEG"))))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.jpg").to_array(), due)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_ends_properly_but_lacks_data_is_refused(tmp_path, progressive):
    image = Image.fromarray(Picture(photo(200, 200)).to_array())
    content = encoded(image, "JPEG", progressive=progressive)
    (tmp_path / "a.jpg").write_bytes(content[: len(content) // 2] + content[-2:])
    with pytest.raises(RebairError, match=r"a\.jpg: it is damaged"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("suffix", [".avif", ".gif", ".jfif", ".tga", ".ppm", ".jp2"])
def test_less_common_formats_look_as_in_pillow(tmp_path, suffix):
    FRAMES[0].save(path := tmp_path / f"a{suffix}")
    with Image.open(path) as opened:
        np.testing.assert_array_equal(read_picture(path).to_array(), opened.convert("RGB"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", encoded(FRAMES[0], "PDF"), "PDF file is not supported"),
        ("a.pcx", encoded(FRAMES[0], "PCX"), "PCX file is not supported"),
        ("a.heic", b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "a video"),
        ("a.NEF", encoded(FRAMES[0], "TIFF"), "raw file"),
        ("a.tif", encoded(FRAMES[0], "TIFF", tiffinfo={254: 1}), "starts with a preview"),
        ("a.mpo", odd_jpegs()["a preview"], "several views"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RebairError, match=f"{name}.*{cause}"):
        read_picture(tmp_path / name)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".heic", ".exr"])
def test_further_pages_and_frames_are_never_dropped(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    if suffix == ".heic":
        file = pillow_heif.from_pillow(FRAMES[0])
        file.add_from_pillow(FRAMES[1])
        file.save(path)
    elif suffix == ".exr":
        file, spec = oiio.ImageOutput.create("exr"), oiio.ImageSpec(32, 24, 3, "half")
        assert file.open(str(path), (spec, spec)) and file.write_image(RGB)  # noqa: PT018
        assert file.open(str(path), spec, "AppendSubimage")
        assert all([file.write_image(RGB), file.close()])
    else:
        FRAMES[0].save(path, save_all=True, append_images=FRAMES[1:])
    with pytest.raises(RebairError, match=f"a{suffix} has 2 pages or frames"):
        read_picture(path)


def test_a_tiffs_preview_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB)
        file.write(RGB[::4, ::4], subfiletype=1)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").to_array(), RGB)


@pytest.mark.parametrize("names", ["RGBZ", "YZ", "Z", "UV", "RGBAZ"])
def test_an_exrs_other_channels_are_not_taken_for_colour_or_alpha(tmp_path, names):
    spec = oiio.ImageSpec(4, 4, len(names), "half")
    spec.channelnames = tuple(names)
    oiio.ImageBuf(spec, True).write(str(tmp_path / "a.exr"))
    with pytest.raises(RebairError, match=f"beyond colour and alpha.*{names[-1]}"):
        read_picture(tmp_path / "a.exr")


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (RGBA, {"photometric": "rgb", "extrasamples": ["unspecified"]}, "beyond colour"),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, "beyond colour"),
        (RGB[..., 0], {"photometric": "cfa"}, "photometric interpretation"),
        (RGB, {"photometric": "icclab"}, "not supported"),
        (RGB.astype(np.uint16), {"photometric": "cielab"}, "Lab"),
        (RGB[..., 0] / 255, {"photometric": "miniswhite"}, "0 is white"),
        (RGB[..., 0].astype(np.int16), {}, "int16"),
    ],
)
def test_a_tiff_whose_samples_mean_something_else_is_refused(tmp_path, pixels, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    with pytest.raises(RebairError, match=cause):
        read_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("storage", [np.uint8, np.uint16])
def test_a_tiff_in_which_zero_is_white(tmp_path, storage):
    due = RGBA[..., 2:].astype(storage) * (np.iinfo(storage).max // 255)
    stored = np.dstack([~due[..., 0], due[..., 1]])
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", extrasamples=[2])
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").to_array(), due)


@pytest.mark.parametrize("mode", ["LAB", "YCbCr", "PA"])
def test_a_tiff_in_another_mode_shows_its_colours(tmp_path, mode):
    image = FRAMES[0].quantize().convert(mode) if mode == "PA" else FRAMES[0].convert(mode)
    image.save(tmp_path / "a.tif")
    due = as_picture(FRAMES[0].quantize()).colour if mode == "PA" else photo(24, 32)
    assert (read_picture(tmp_path / "a.tif").colour - due).abs().mean() < 0.008


def test_alpha_is_premultiplied_only_where_a_tiff_says_so(tmp_path):
    cv2.imwrite(path := str(tmp_path / "a.tif"), RGBA)
    assert not read_picture(path).premultiplied
    tifffile.imwrite(path, RGBA, photometric="rgb", extrasamples=["assocalpha"])
    assert read_picture(path).premultiplied


def test_a_bmps_padding_is_no_alpha(tmp_path):
    pixels = RGBA[::-1, :, [2, 1, 0, 3]].tobytes()
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, 32, 24, 1, 32)
    (tmp_path / "a.bmp").write_bytes(header + pixels)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.bmp").to_array(), RGB)
    with pytest.raises(RebairError, match="transparency"):
        write_picture(as_picture(RGBA), tmp_path / "b.bmp")


@pytest.mark.parametrize("storage", [np.uint8, np.uint16, np.float16, np.float32])
def test_other_libraries_read_our_png_and_tiff(tmp_path, storage):
    picture = Picture(torch.rand(1, 3, 300, 250), torch.rand(1, 1, 300, 250), storage)
    write_picture(picture, tmp_path / "a.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), picture.to_array())
    if storage in (np.uint8, np.uint16):
        write_picture(picture, tmp_path / "a.png")
        read = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED)
        np.testing.assert_array_equal(read[..., [2, 1, 0, 3]], picture.to_array())


def test_pil_images_of_any_mode_or_a_message():
    grey = RGB[..., 0]
    deep = as_picture(Image.fromarray(grey.astype(np.int32) * 257))
    np.testing.assert_array_equal(deep.to_array()[..., 0], grey.astype(np.uint16) * 257)
    for mode in ("La", "RGBa"):
        image = Image.fromarray(RGBA).convert(mode.upper()).convert(mode)
        np.testing.assert_array_equal(as_picture(image).to_array(), image.convert(mode.upper()))
    with pytest.raises(RebairError, match="what white is"):
        as_picture(Image.fromarray(grey).convert("I"))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", None])
def test_a_closed_pil_image_is_refused(kind):
    image = Image.open(io.BytesIO(encoded(FRAMES[0], kind))) if kind else FRAMES[0].copy()
    image.close()
    with pytest.raises(RebairError, match=r"PIL image cannot be read.*closed"):
        as_picture(image)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_fewer_bits_stored_in_16_are_restored_as_well(restorer, bits):
    image, target, _ = stereo_pair()
    stored = (image[0].permute(1, 2, 0).numpy() * (2**bits - 1)).round().astype(np.uint16)
    result = restorer.restore(stored).image * 65535 / (2**bits - 1)
    assert psnr(result, target) == pytest.approx(psnr(restorer(image), target), abs=0.02)


@pytest.mark.parametrize("suffix", [".tif", ".exr"])
@pytest.mark.parametrize("stray", [4.1, 1e4])
def test_one_stray_value_changes_only_its_own_neighbourhood(restorer, tmp_path, suffix, stray):
    def restored(values):
        oiio.ImageBuf(values).write(str(path := tmp_path / f"a{suffix}"))
        return restorer.restore(path).image

    values = photo(40, 80)[0].permute(1, 2, 0).contiguous().numpy()
    clean = restored(values)
    values[0, 0] = stray
    spoilt = restored(values)
    assert (spoilt - clean)[..., 160:].abs().max() < 2e-3
    assert spoilt.max() > 2


def test_a_float_tiffs_profile_says_whether_it_is_light(tmp_path):
    path, light = tmp_path / "a.tif", from_srgb(photo(24, 32))
    write_picture(Picture(light, storage=np.float32, linear=True), path)
    torch.testing.assert_close(read_picture(path).displayed(), photo(24, 32))
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tifffile.imwrite(path, RGB.astype(np.float32) / 20, photometric="rgb", iccprofile=srgb)
    assert not read_picture(path).linear
    for name in ("b.png", "b.exr"):
        with pytest.raises(RebairError, match="highlights would clip, so use TIFF"):
            write_picture(read_picture(path), tmp_path / name)


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".png", ".tif"])
def test_pillows_own_limit_neither_holds_nor_changes(tmp_path, monkeypatch, suffix):
    write_picture(Picture(photo(24, 32)), path := tmp_path / f"a{suffix}", stamp="ours")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert (read_picture(path).colour.shape[2:], software_of(path)) == ((24, 32), "ours")
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_photo_too_large_for_its_scale_is_refused_from_its_header(rebair, tmp_path, monkeypatch):
    content = bytearray(encoded(FRAMES[0], "JPEG"))
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 15_000, 15_000)
    (tmp_path / "a.jpg").write_bytes(content)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("it was decoded"))
    status, _, errors = rebair("restore", tmp_path / "a.jpg", "-o", tmp_path / "out")
    assert (status, "which at scale 4 make 60000x60000" in errors) == (1, True)


@pytest.mark.parametrize("size", [(75, 100), (150, 200), (101, 377), (37, 50), (700, 900)])
@pytest.mark.parametrize("channels", [1, 3])
def test_tiles_resized_one_by_one_equal_the_resized_whole(size, channels, monkeypatch):
    model = nn.Sequential(nn.Conv2d(3, 48, 3, padding=1), nn.PixelShuffle(4))
    backbone = wrap(model, addon=None, tile=48, precision="fp32").backbone
    image = photo(150, 200, channels)
    due = resize(backbone(image), size)
    made, new_zeros = [], torch.Tensor.new_zeros
    monkeypatch.setattr(torch.Tensor, "new_zeros", lambda t, *s: made.append(s) or new_zeros(t, *s))
    torch.testing.assert_close(backbone.at_size(image, size), due, atol=2e-4, rtol=0)
    assert made == [(1, 3, *size)]
