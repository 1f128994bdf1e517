"""Small operations on N x C x H x W float images."""

import torch
from torch import Tensor
from torch.nn import functional as F

Size = tuple[int, int]
"""Height and width."""

_LUMA = (0.299, 0.587, 0.114)


def size_of(image: Tensor) -> Size:
    return image.shape[-2], image.shape[-1]


def scaled(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: Tensor, size: Size) -> Tensor:
    """Pillow's bicubic filter, without its rounding or clamping."""
    if size_of(image) == size:
        return image
    return F.interpolate(image, size, mode="bicubic", antialias=True)


def cubic(distance: Tensor) -> Tensor:
    """The kernel of `resize`."""
    x = distance.abs().clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def pad_to(image: Tensor, size: Size) -> Tensor:
    """Extend the bottom and right by reflection, and by repetition if the image is too small."""
    height, width = size_of(image)
    down, right = size[0] - height, size[1] - width
    if not down and not right:
        return image
    image = F.pad(image, (0, min(right, width - 1), 0, min(down, height - 1)), "reflect")
    if size_of(image) == size:
        return image
    return F.pad(image, (0, size[1] - image.shape[3], 0, size[0] - image.shape[2]), "replicate")


def mirror_to(image: Tensor, size: Size, corner: tuple[int, int] = (0, 0)) -> Tensor:
    """`size` pixels from the top left `corner` on. Mirror images, edge included, lie all round."""
    for axis, start, wanted in zip((2, 3), corner, size, strict=True):
        length = image.shape[axis]
        if 0 <= start <= length - wanted:
            image = image.narrow(axis, start, wanted)
        else:
            phase = torch.arange(start, start + wanted, device=image.device) % (2 * length)
            image = image.index_select(axis, phase.minimum(2 * length - 1 - phase))
    return image


def round_up(size: Size, multiple: int) -> Size:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple


def cell_size(scale: float) -> int:
    """How many output pixels one input pixel vouches for. References supply what is finer.

    At scale 1 it is damage, not size, that has taken the finest detail.
    """
    return min(max(round(scale), 2), 8)


def reduce(image: Tensor, factor: int) -> Tensor:
    """One pixel for each `factor` x `factor` cell, counted from the top left corner."""
    height, width = round_up(size_of(image), factor)
    return resize(pad_to(image, (height, width)), (height // factor, width // factor))


def enlarge(cells: Tensor, factor: int, size: Size, mode: str = "bilinear") -> Tensor:
    """The way back from `reduce`, for an image that had `size`."""
    if factor == 1:
        return cells
    return F.interpolate(cells, scale_factor=factor, mode=mode)[..., : size[0], : size[1]]


def to_grey(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    red, green, blue = image.split(1, dim=1)
    return red.lerp(green, _LUMA[1] / (_LUMA[0] + _LUMA[1])).lerp(blue, _LUMA[2])


def to_rgb(image: Tensor) -> Tensor:
    return image.expand(-1, 3, -1, -1)


def with_channels(image: Tensor, channels: int) -> Tensor:
    return to_grey(image) if channels == 1 else to_rgb(image)


def to_bytes(image: Tensor) -> Tensor:
    """0..1 as uint8, clamped."""
    return (image.clamp(0, 1) * 255).round().to(torch.uint8)
