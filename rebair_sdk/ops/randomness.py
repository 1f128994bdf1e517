"""Random numbers for a batch of images."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from rebair_sdk.ops.sizes import Size


def to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Without waiting for a CUDA device. Floats become float32."""
    array = np.asarray(values)
    array = np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C")
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


class BatchRandom:
    """A generator for each of N images, so that what one draws does not depend on the others.

    Choices are made on the host, and no method waits for the device.
    """

    def __init__(self, generators: Sequence[np.random.Generator], device: torch.device) -> None:
        self.generators, self.device = generators, device

    def __getitem__(self, indices: Iterable[int]) -> "BatchRandom":
        return BatchRandom([self.generators[index] for index in indices], self.device)

    def values(self, low: float = 0, high: float = 1, count: int = 1) -> NDArray[np.float64]:
        """N x count, uniform, on the host."""
        return np.array([generator.uniform(low, high, count) for generator in self.generators])

    def uniform(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        """N x channels x 1 x 1."""
        return to_device(self.values(low, high, channels), self.device)[..., None, None]

    def normal(self, *shape: int) -> Tensor:
        """N x shape, made on the device."""
        fields = torch.empty(len(self.generators), *shape, device=self.device)
        own = torch.Generator(self.device)
        for field, generator in zip(fields, self.generators, strict=True):
            field.normal_(generator=own.manual_seed(int(generator.integers(2**63))))
        return fields

    def smooth(self, size: Size, spacing: int, channels: int = 1) -> Tensor:
        """N x channels x size: normal values `spacing` pixels apart, and interpolated between."""
        shape = channels, size[0] // spacing + 2, size[1] // spacing + 2
        knots = to_device([g.standard_normal(shape) for g in self.generators], self.device)
        return F.interpolate(knots, size, mode="bicubic")

    def sometimes(
        self, probability: ArrayLike, change: Callable[..., Tensor], images: Tensor, *more: Tensor
    ) -> Tensor:
        """`change(images, *more, random)` on the rows that are drawn, with one probability or N."""
        chosen = np.flatnonzero(self.values()[:, 0] < np.asarray(probability))
        if len(chosen) in (0, len(images)):
            return change(images, *more, self) if len(chosen) else images
        rows = to_device(chosen, self.device)
        changed = change(*(each.index_select(0, rows) for each in (images, *more)), self[chosen])
        return images.index_copy(0, rows, changed)
