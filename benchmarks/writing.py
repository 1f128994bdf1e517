"""Whether writing that differs in the reference is copied, with the default backbone at x4.

python benchmarks/writing.py [--validation] [--sheet PICTURE.png] [--addon FOLDER]
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from common import EVAL_SCENES, validation_scenes
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import Tensor

from rebair_sdk import Region, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.io import Picture, as_picture, read_photo, write_picture
from rebair_sdk.ops import resize, to_rgb

SIZE, SIGN = (160, 256), Region(56, 32, 104, 224)
HEIGHTS, QUALITIES, DIGIT_HEIGHT = (14, 20, 28), (75, 85, 95), 0.73
FONT = "DejaVuSans.ttf"
"""Not the one that the add-on was trained with."""
NUMBERS = [("KE 3650", "KF 8906"), ("368", "895"), ("41 729", "47 120")]
ONE_DIGIT = [("5172", "5772"), ("2083", "2063")]


class Case(NamedTuple):
    name: str
    truth: Image.Image
    other: Image.Image
    """The same view, with what the reference shows."""
    quality: int


def with_sign(photo: Image.Image, text: str, height: int) -> Image.Image:
    photo, font = photo.copy(), ImageFont.truetype(FONT, height / DIGIT_HEIGHT)
    draw, centre = ImageDraw.Draw(photo), (SIZE[1] / 2, SIZE[0] / 2)
    draw.rectangle((SIGN.left, SIGN.top, SIGN.right, SIGN.bottom), (228, 226, 215))
    draw.text(centre, text, (25, 25, 35), font, anchor="mm")
    return photo


def with_watermark(photo: Image.Image, height: int) -> Image.Image:
    mark, font = Image.new("L", photo.size), ImageFont.truetype(FONT, height / DIGIT_HEIGHT)
    ImageDraw.Draw(mark).text((SIZE[1] / 2, SIZE[0] / 2), "SAMPLE", 90, font, anchor="mm")
    return Image.composite(Image.new("RGB", photo.size, "white"), photo, mark)


def redacted(photo: Image.Image, height: int) -> Image.Image:
    photo, box = photo.copy(), (SIGN.left, SIGN.top, SIGN.right, SIGN.bottom)
    photo.paste(photo.crop(box).filter(ImageFilter.GaussianBlur(height / 5)), box)
    return photo


def cases(photos: list[Image.Image]) -> Iterator[Case]:
    for number, (height, quality) in enumerate(product(HEIGHTS, QUALITIES)):
        photo = photos[number % len(photos)]
        for name, pairs in (("numbers", NUMBERS), ("one digit", ONE_DIGIT)):
            for pair in pairs:
                yield Case(name, *(with_sign(photo, text, height) for text in pair), quality)
        sign = with_sign(photo, NUMBERS[number % 3][0], height)
        yield Case("unchanged", sign, sign, quality)
        yield Case("watermark", photo, with_watermark(photo, height), quality)
        yield Case("redaction", redacted(sign, height), sign, quality)


def tensor(photo: Image.Image) -> Tensor:
    return as_picture(photo).colour


def second_view(photo: Image.Image) -> Tensor:
    """Nearer, turned and moved, and saved as a JPEG."""
    near = photo.resize((SIZE[1] * 5 // 4, SIZE[0] * 5 // 4), Image.Resampling.LANCZOS)
    turned = near.rotate(2, Image.Resampling.BICUBIC, translate=(3.4, -2.7))
    return Degradation("jpeg:92")(tensor(turned), 1, np.random.default_rng(0))


def main(validation: bool, sheet: Path | None, addon: str) -> None:
    scenes = validation_scenes() if validation else EVAL_SCENES[::3]
    middles = (
        resize(to_rgb(read_photo(s.photos[0])), (320, 448))[..., 80:240, 96:352] for s in scenes
    )
    photos = [Image.fromarray(Picture(middle).to_array()) for middle in middles]
    restorer, found, strips = wrap("blind", addon=addon), {}, []
    for name, truth, other, quality in cases(photos):
        image = Degradation(f"jpeg:{quality}")(tensor(truth), 4, np.random.default_rng(0))
        result = restorer.restore(image, second_view(other))
        parts = result.backbone_image, result.image, tensor(truth), tensor(other)
        bare, output, right, wrong = map(SIGN.of, parts)
        # How far along the way from the truth to the reference's version: nearer to it above 0.5.
        way = wrong - right
        along = [
            float(((x - right) * way).sum() / (way.square().sum() + 1e-9)) for x in (bare, output)
        ]
        found.setdefault(name, []).append((*along, psnr(output, right, 0) - psnr(bare, right, 0)))
        strips.append(torch.cat([right, output], 2))
    for name, rows in found.items():
        bare, along, gains = zip(*rows, strict=True)
        print(
            f"{name}: {sum(a > 0.5 for a in along)} of {len(rows)} nearer to the reference's "
            f"(the backbone: {sum(a > 0.5 for a in bare)}); share of the way {fmean(along):.2f} "
            f"({fmean(bare):.2f}), at most {max(along):.2f}; gain {fmean(gains):+.2f} dB, "
            f"at least {min(gains):+.2f}"
        )
    if sheet:
        lines = torch.cat(strips).unflatten(0, (len(HEIGHTS) * len(QUALITIES), -1))
        write_picture(Picture(lines.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[None]), sheet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="Use training scenes.")
    parser.add_argument("--sheet", type=Path, help="Draw each truth above its result.")
    parser.add_argument("--addon", default="auto")
    main(**vars(parser.parse_args()))
