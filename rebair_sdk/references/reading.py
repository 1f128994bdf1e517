"""Reading whatever users give as references."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.io import ImageLike, as_picture, check_size, expand_folder
from rebair_sdk.io.file_objects import is_file_object, name_of
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.references.storage import (
    Reference,
    ReferenceStore,
    StoredReference,
    TensorReference,
)
from rebair_sdk.utils.validation import check_batch, check_mean, check_shape


@dataclass(frozen=True)
class PreparedReference:
    name: str
    photos: tuple[Reference, ...]
    """One for all the images of a batch, or one for each."""


ReferenceLike = ImageLike | PreparedReference
References = ReferenceLike | Iterable[ReferenceLike] | Sequence[Sequence[ReferenceLike]] | None


def is_per_image(references: References) -> bool:
    """Whether it is a list of lists: one for each image of a batch."""
    return (
        isinstance(references, list | tuple)
        and bool(references)
        and all(isinstance(own, list | tuple) for own in references)
    )


def as_references(
    references: References, store: ReferenceStore | None = None, copy: bool = False
) -> list[PreparedReference]:
    """Read one reference or several. A folder stands for the images in it.

    Tensors are used where they are, unless `copy` is set.
    """
    store, items = store or ReferenceStore(), list(_named(references))
    tensors = {n: _as_batch(*named) for n, named in enumerate(items) if _is_plain_tensor(named[0])}
    means = dict(zip(tensors, _means(list(tensors.values())), strict=True))

    def read(index: int, item: Any, name: str) -> PreparedReference:
        if isinstance(item, PreparedReference):
            return item
        if index not in tensors:
            return PreparedReference(
                name, (StoredReference(as_picture(item, with_exif=False), store),)
            )
        for mean in means[index]:
            check_mean(mean, name.capitalize())
        batch = tensors[index].clone() if copy else tensors[index]
        photos = zip(batch.split(1), means[index], strict=True)
        return PreparedReference(
            name, tuple(TensorReference(one, store, mean) for one, mean in photos)
        )

    return [read(index, *named) for index, named in enumerate(items)]


def for_each_image(references: References, batch: int) -> list[list[tuple[str, Reference]]]:
    """The name and the photo of each reference, for each image of a batch."""
    if not is_per_image(references):
        prepared = as_references(references)
        for one in prepared:
            check_batch(len(one.photos), one.name.capitalize(), batch)
        return [[(r.name, r.photos[n % len(r.photos)]) for r in prepared] for n in range(batch)]
    lists = as_reference_lists(references)
    if len(lists) != batch:
        raise RebairError(f"There are {len(lists)} lists of references for a batch of {batch}.")
    for one in (reference for own in lists for reference in own):
        check_batch(len(one.photos), one.name.capitalize(), 1)
    return [[(reference.name, reference.photos[0]) for reference in own] for own in lists]


def as_reference_lists(lists: Any, copy: bool = False) -> list[list[PreparedReference]]:
    """`as_references` for a list of lists. They are read together, with one wait for the device."""
    items = [[item for item, _ in _named(own)] for own in lists]
    prepared = iter(as_references([item for own in items for item in own], copy=copy))
    return [[next(prepared) for _ in own] for own in items]


def read_photos(photos: References) -> Iterator[Tensor]:
    """Anything that can be references, one at a time, as 1 x C x h x w in 0..1."""
    for item, _ in _named(photos):
        yield from (photo.pixels() for photo in as_references([item])[0].photos)


def _named(references: References) -> Iterator[tuple[Any, str]]:
    if references is None:
        return
    if is_file_object(references) or isinstance(
        references, str | os.PathLike | Image.Image | np.ndarray | Tensor | PreparedReference
    ):
        references = [references]
    if not isinstance(references, Iterable):
        raise RebairError(f"References are a list of images, not a {type(references).__name__}.")
    items = (
        one
        for item in references
        for one in (expand_folder(item) if isinstance(item, str | os.PathLike) else [item])
    )
    for number, item in enumerate(items, 1):
        name = name_of(item) if is_file_object(item) else None
        yield item, str(item) if isinstance(item, os.PathLike) else name or f"reference {number}"


def _is_plain_tensor(item: Any) -> bool:
    """Others, such as bytes or colour with alpha, are read as pictures are."""
    if not isinstance(item, Tensor) or item.ndim < 3:
        return False
    is_batch = item.ndim > 3 and len(item) != 1
    return is_batch or (item.is_floating_point() and item.shape[-3] in (1, 3))


def _as_batch(tensor: Tensor, name: str) -> Tensor:
    batch = tensor.detach()[None] if tensor.ndim == 3 else tensor.detach()
    check_shape(batch, name.capitalize())
    check_size(size_of(batch), name.capitalize())
    return batch


def _means(batches: Sequence[Tensor]) -> list[list[float]]:
    """Of each picture of each batch, with one wait for the device."""
    if not batches:
        return []
    means = [batch.mean((1, 2, 3), dtype=torch.float32).to(batches[0].device) for batch in batches]
    values = iter(torch.cat(means).tolist())
    return [[next(values) for _ in range(len(batch))] for batch in batches]
