"""The sizes of N x C x H x W images."""

from torch import Tensor

Size = tuple[int, int]
"""Height and width."""


def size_of(image: Tensor) -> Size:
    return image.shape[-2], image.shape[-1]


def scaled(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def round_up(size: Size, multiple: int) -> Size:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple
