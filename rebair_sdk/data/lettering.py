"""Writing on N x 3 x H x W images in 0..1, from which an add-on learns not to copy what changed."""

import string
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops import WIDE, BatchRandom, blur, pixel_grid, sample, to_device
from rebair_sdk.ops.sizes import Size, size_of

_ALPHABET = " " + string.ascii_letters + string.digits * 5
_FONT_SIZE, _CELL_WIDTH, _CELL_HEIGHT = 48, 36, 72
_LINES, _WORDS, _WORD_LENGTH = 8, 4, 9
"""A page repeats after this many."""
_HEIGHTS, _WATERMARK_HEIGHTS = (8, 42), (14, 90)
_SHARES_CHANGED = (0, 0.15, 0.15, 0.4, 1)


@cache
def _glyphs(device: torch.device) -> Tensor:
    """1 x 1 x h x w, side by side, and soft so that a threshold sets their weight."""
    font, cells = ImageFont.load_default(_FONT_SIZE), []
    for character in _ALPHABET:
        cells.append(Image.new("L", (_CELL_WIDTH, _CELL_HEIGHT)))
        centre = _CELL_WIDTH / 2, _CELL_HEIGHT / 2
        ImageDraw.Draw(cells[-1]).text(centre, character, 255, font, anchor="mm")
    return blur(to_device(np.hstack(list(map(np.asarray, cells))) / 255, device)[None, None], WIDE)


def _page(random: np.random.Generator) -> np.ndarray:
    """4 x lines x characters: a text, its changed twin, which has paper, and which is redacted."""
    words, shape = (_LINES, _WORDS, 1), (_LINES, _WORDS, _WORD_LENGTH)
    text, other = random.integers(1, len(_ALPHABET), (2, *shape))
    twin = np.where(random.random(shape) < random.choice(_SHARES_CHANGED, words), other, text)
    written, absent, paper, redacted = random.random((4, *words))
    layers = text * (absent > 0.1), twin * (absent < 0.96), paper < 0.6, redacted < 0.07
    page = np.stack(np.broadcast_arrays(*layers)) * (written < 0.6)
    page[:2, ..., -1] = 0
    return page.reshape(4, _LINES, -1)


def _typeset(size: Size, heights: tuple[int, int], random: BatchRandom) -> Tensor:
    """N x 4 x H x W in 0..1: the ink of both texts, and the other two layers of a page."""
    pages = to_device([_page(generator) for generator in random.generators], random.device)
    # At twice the size, against aliasing.
    zoom = _FONT_SIZE / 2 / random.uniform(*np.log(heights)).exp()
    x, y = (pixel_grid((2 * size[0], 2 * size[1]), random.device) * zoom).split(1, 1)
    x = x * random.uniform(0.85, 1.3) + y * random.uniform(-0.2, 0.2) + random.uniform(0, 999)
    y = y + random.uniform(0, 999)
    column, line = (x // _CELL_WIDTH).long(), (y // _CELL_HEIGHT).long()
    places = line % _LINES * pages.shape[3] + column % pages.shape[3]
    layers = (
        pages.flatten(2).gather(2, places.flatten(2).expand(-1, 4, -1)).view(-1, 4, *x.shape[2:])
    )
    points = torch.broadcast_tensors(
        layers[:, :2] * _CELL_WIDTH + x % _CELL_WIDTH, y % _CELL_HEIGHT
    )
    glyphs = _glyphs(random.device).expand(2 * len(x), -1, -1, -1)
    ink = sample(glyphs, torch.stack(points, 2).flatten(0, 1), "bilinear").view_as(points[0])
    ink = ((ink - random.uniform(0.08, 0.5)) * 6).clamp(0, 1)
    return F.avg_pool2d(torch.cat([ink, layers[:, 2:]], 1), 2)


def with_writing(images: Tensor, random: BatchRandom) -> tuple[Tensor, Tensor]:
    """Two versions. Some characters and words differ, and a few are redacted in the first."""
    size = size_of(images)
    first, second, paper, redacted = _typeset(size, _HEIGHTS, random).split(1, 1)
    dark, light = random.uniform(0, 0.35, 3), random.uniform(0.63, 1, 3)
    is_negative = random.uniform() < 0.4
    ink, images = light.where(is_negative, dark), images.lerp(dark.where(is_negative, light), paper)
    written = images.lerp(ink, first)
    soft = blur(F.avg_pool2d(written, 2, ceil_mode=True), WIDE)
    hidden = F.interpolate(soft.lerp(blur(soft, WIDE), random.uniform()), size, mode="bilinear")
    squares = F.interpolate(F.avg_pool2d(written, 8, ceil_mode=True), size)
    hidden = hidden.where(random.uniform() < 0.75, squares)
    return written.lerp(hidden, redacted), images.lerp(ink, second)


def with_watermark(images: Tensor, random: BatchRandom) -> Tensor:
    """Large and translucent, and mostly white."""
    ink = _typeset(size_of(images), _WATERMARK_HEIGHTS, random)[:, :1]
    shade = (random.uniform() < 0.8).to(images).expand_as(images)
    return images.lerp(shade, ink * random.uniform(0.08, 0.6))
