"""A picture that shows what the references did."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.io import Picture, as_picture
from rebair_sdk.io.profiles import converted, displayed_profile
from rebair_sdk.ops.colour import to_bytes, to_grey, to_rgb
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, scaled, size_of
from rebair_sdk.ops.tiling import Region

_PANEL, _GAP, _LINE, _ZOOM = 420, 8, 28, 3
_MOST_NAMES = 10


def comparison_picture(pictures: Sequence[Picture], maps: Sequence[tuple[str, Tensor]]) -> Picture:
    """Of the input, the backbone's result and the result. A map is a name and h x w in 0..255."""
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
    lower_height = max(
        scaled(crop.size, _PANEL / max(crop.size))[0], _LINE * min(len(maps), _MOST_NAMES + 1)
    )
    sheet = Image.new("RGB", (4 * step + _GAP, lower + lower_height + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)

    for column, (title, picture) in enumerate(columns.items()):
        x = _GAP + column * step
        draw.text((x, 3), title, "black", font)
        sheet.paste(_to_pil(resize(picture, panel)), (x, _LINE))
        top, left, bottom, right = crop.rescaled(size, panel)
        draw.rectangle(
            (x + left, _LINE + top, x + right, _LINE + bottom), outline="yellow", width=2
        )
        zoomed = F.interpolate(
            crop.of(picture), scaled(crop.size, _PANEL / max(crop.size)), mode="nearest-exact"
        )
        sheet.paste(_to_pil(zoomed), (x, lower))

    x = _GAP + 3 * step
    colours = [colorsys.hsv_to_rgb((0.08 + 0.382 * i) % 1, 0.85, 1) for i in range(len(maps))]
    draw.text((x, 3), "Where each reference was used" if maps else "No references", "black", font)
    sheet.paste(_to_pil(_usage_map(result, [use for _, use in maps], colours, panel)), (x, _LINE))
    ranked = sorted(zip(maps, colours, strict=True), key=lambda entry: -int(entry[0][1].sum()))
    for row, ((name, use), colour) in enumerate(ranked[:_MOST_NAMES]):
        y = lower + row * _LINE
        draw.rectangle((x, y + 2, x + 18, y + 20), tuple(round(255 * c) for c in colour))
        draw.text(
            (x + 26, y), f"{float((use / 255).mean()):.0%}  {PurePath(name).name}", "black", font
        )
    if len(maps) > _MOST_NAMES:
        draw.text(
            (x, lower + _MOST_NAMES * _LINE), f"and {len(maps) - _MOST_NAMES} more", "black", font
        )
    return replace(as_picture(sheet), icc_profile=profile, originals=pictures[0].originals)


def _most_changed(backbone: Tensor, result: Tensor) -> Region:
    height, width = (min(n, _PANEL // _ZOOM) for n in size_of(result))
    stride = _GAP * 2
    change = F.avg_pool2d(to_grey(result - backbone).square(), (height, width), stride)[0, 0]
    top, left = (stride * n for n in divmod(int(change.argmax()), change.shape[1]))
    return Region(top, left, top + height, left + width)


def _usage_map(
    result: Tensor,
    maps: Sequence[Tensor],
    colours: Sequence[tuple[float, float, float]],
    panel: Size,
) -> Tensor:
    grey = resize(to_grey(result), panel).clamp(0, 1)
    picture = 0.45 * grey
    for use, colour in zip(maps, colours, strict=True):
        tint = torch.tensor(colour).view(3, 1, 1) * (0.6 + 0.4 * grey)
        picture = picture + resize(use[None, None] / 255, panel) * (tint - 0.45 * grey)
    return picture


def _to_pil(image: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(to_rgb(image))[0].permute(1, 2, 0).numpy())
