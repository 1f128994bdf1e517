"""Exhaustive search for the most similar 3x3 patch, in bounded memory."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SCORES_AT_ONCE, _FEWEST_ROWS = 4_000_000, 6


def best_patches(
    image: Tensor, reference: Tensor, reach: int | None = None
) -> tuple[Tensor, Tensor]:
    """Match each 3x3 patch of C x h x w features among those of C x h' x w'.

    Cells must have unit length. Returns 2 x (h-2) x (w-2), the (x, y) of the best patch's top left
    cell, and (h-2) x (w-2), its cosine similarity. With `reach`, a patch in row y is sought only in
    about the rows y to y + reach.
    """
    height, width = image.shape[1:]
    rows_searched = reference.shape[1] if reach is None else reach + _FEWEST_ROWS
    rows_at_once = max(
        _FEWEST_ROWS, _SCORES_AT_ONCE // (width * rows_searched * reference.shape[2])
    )
    columns, indices, scores = reference.shape[2] - 2, [], []
    for top in range(0, height - 2, rows_at_once):
        strip, first, band = image[:, top : top + rows_at_once + 2], 0, reference
        if reach is not None:
            first, band = top, reference[:, top : top + rows_at_once + reach + 2]
        # A patch's score is the sum of nine cell scores, so cells are correlated only once.
        s = (strip.flatten(1).T @ band.flatten(1)).view(-1, width, *band.shape[1:])
        s = (s[:-2, :, :-2] + s[1:-1, :, 1:-1]).add_(s[2:, :, 2:])
        s = (s[:, :-2, :, :-2] + s[:, 1:-1, :, 1:-1]).add_(s[:, 2:, :, 2:])
        score, index = s.flatten(2).max(2)
        indices.append(index + first * columns)
        scores.append(score.float() / 9)
    index = torch.cat(indices)
    return torch.stack([index % columns, index // columns]), torch.cat(scores)


def unit_cells(features: Tensor) -> Tensor:
    """C x h x w with cells of unit length, extended by one cell so that each centres a patch."""
    return F.pad(F.normalize(features, dim=0), (1, 1, 1, 1), "replicate")
