"""Pictures that show what the references did."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.inference.usage import VISIBLE_CHANGE, Detail, ReferenceUse
from rebair_sdk.io import Picture, as_picture
from rebair_sdk.io.profiles import converted, displayed_profile
from rebair_sdk.ops.colour import to_bytes, to_grey, to_rgb
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import scaled, size_of
from rebair_sdk.ops.tiling import Region

_PANEL, _GAP, _LINE, _ZOOM = 420, 8, 28, 3
_MOST_NAMES, _MAP = 10, 840
_BLUE, _ORANGE = (0.2, 0.55, 1.0), (1.0, 0.5, 0.05)

Colour = tuple[float, float, float]


def as_pil(picture: Picture) -> Image.Image:
    """In 8 bits, with its alpha and its profile."""
    colour, alpha = picture.displayed(), picture.alpha
    if alpha is not None and picture.premultiplied:
        colour = replace(picture, colour=picture.colour / alpha.clamp(min=1e-3)).displayed()
    planes = colour if alpha is None else torch.cat([colour, alpha], 1)
    image = Image.fromarray(to_bytes(planes)[0].permute(1, 2, 0).squeeze(2).numpy())
    if profile := displayed_profile(picture):
        image.info["icc_profile"] = profile
    return image


def comparison_picture(
    pictures: Sequence[Picture], uses: Sequence[ReferenceUse], detail: Detail
) -> Picture:
    """Of the input, the backbone's result and the result."""
    image, backbone, result = (picture.displayed() for picture in pictures)
    profile = displayed_profile(pictures[0])
    # The sheet has colours, which a grey profile cannot describe.
    if image.shape[1] == 1:
        image, backbone, result = (converted(i, profile, None) for i in (image, backbone, result))
        profile = None
    size = size_of(result)
    panel = scaled(size, _PANEL / max(size))
    crop = _most_changed(backbone, result)
    columns = {
        "Input": F.interpolate(image, size, mode="nearest-exact"),
        "Backbone": backbone,
        "Result": result,
    }
    lower, step = _LINE + panel[0] + _GAP, _PANEL + _GAP
    usage, support = usage_panel(result, uses, _PANEL), support_panel(result, detail, _PANEL)
    zoomed_size = scaled(crop.size, _PANEL / max(crop.size))
    height = max(lower + zoomed_size[0], 2 * _LINE + usage.height + support.height) + _GAP
    sheet = Image.new("RGB", (4 * step + _GAP, height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)

    for column, (title, picture) in enumerate(columns.items()):
        x = _GAP + column * step
        draw.text((x, 3), title, "black", font)
        sheet.paste(_to_pil(resize(picture, panel)), (x, _LINE))
        top, left, bottom, right = crop.rescaled(size, panel)
        draw.rectangle(
            (x + left, _LINE + top, x + right, _LINE + bottom), outline="yellow", width=2
        )
        zoomed = F.interpolate(crop.of(picture), zoomed_size, mode="nearest-exact")
        sheet.paste(_to_pil(zoomed), (x, lower))

    x = _GAP + 3 * step
    draw.text((x, 3), "Where each reference was used" if uses else "No references", "black", font)
    sheet.paste(usage, (x, _LINE))
    draw.text((x, _LINE + usage.height + 3), "What the new detail rests on", "black", font)
    sheet.paste(support, (x, 2 * _LINE + usage.height))
    return replace(as_picture(sheet), icc_profile=profile, originals=pictures[0].originals)


def _most_changed(backbone: Tensor, result: Tensor) -> Region:
    height, width = (min(n, _PANEL // _ZOOM) for n in size_of(result))
    stride = _GAP * 2
    change = F.avg_pool2d(to_grey(result - backbone).square(), (height, width), stride)[0, 0]
    top, left = (stride * n for n in divmod(int(change.argmax()), change.shape[1]))
    return Region(top, left, top + height, left + width)


def usage_panel(result: Tensor, uses: Sequence[ReferenceUse], side: int = _MAP) -> Image.Image:
    """From a 1 x C x H x W result in 0..1."""
    colours = [colorsys.hsv_to_rgb((0.33 + 0.382 * n) % 1, 0.85, 1) for n in range(len(uses))]
    ranked = sorted(zip(uses, colours, strict=True), key=lambda entry: -entry[0].benefit)
    legend = [(c, f"{use.benefit:.0%}  {PurePath(use.name).name}") for use, c in ranked]
    if len(legend) > _MOST_NAMES:
        legend[_MOST_NAMES:] = [((1, 1, 1), f"and {len(legend) - _MOST_NAMES} more")]
    return _panel(result, ((colour, use.map) for use, colour in ranked), legend, side)


def support_panel(result: Tensor, detail: Detail, side: int = _MAP) -> Image.Image:
    """Likewise. What references hardly changed stays grey."""
    visible = (2 * detail.added / VISIBLE_CHANGE - 1).clamp(0, 1)
    tints = [(_BLUE, visible * detail.support), (_ORANGE, visible * (1 - detail.support))]
    legend = [(_BLUE, "The input bears it out"), (_ORANGE, "It rests on references alone")]
    return _panel(result, tints, legend, side)


def _panel(
    result: Tensor,
    tints: Iterable[tuple[Colour, Tensor]],
    legend: Sequence[tuple[Colour, str]],
    side: int,
) -> Image.Image:
    size = scaled(size_of(result), side / max(size_of(result)))
    grey = to_grey(resize(result, size)).clamp(0, 1)
    picture = 0.45 * grey
    for colour, where in tints:
        tint = torch.tensor(colour).view(3, 1, 1) * (0.5 + 0.5 * grey)
        picture = picture + resize(where[None, None], size) * (tint - 0.45 * grey)
    height = size[0] + _GAP + _LINE * len(legend)
    panel = Image.new("RGB", (max(size[1], _PANEL), height), "white")
    panel.paste(_to_pil(picture))
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(18)
    for row, (colour, text) in enumerate(legend):
        y = size[0] + _GAP + row * _LINE
        draw.rectangle((0, y + 2, 18, y + 20), tuple(round(255 * c) for c in colour))
        draw.text((26, y), text, "black", font)
    return panel


def _to_pil(image: Tensor) -> Image.Image:
    return as_pil(Picture(to_rgb(image)))
