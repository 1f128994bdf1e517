"""Fitting many homographies at once to matches of which most may be false."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rebair_sdk.ops.homographies import Homography, Points

_HYPOTHESES = 128
"""With a third of the matches true, some triple of true ones is drawn 99 times in 100."""
_MOST_POINTS = 256
"""More are thinned out: each is tested against every hypothesis, and eight unknowns need few."""
_REFITS = 3
"""Each takes in matches that the affine start missed for its lack of perspective."""
_DRAWS = np.random.default_rng(0).random((_HYPOTHESES, 3))
"""Fixed, so that a fit depends on its own matches alone."""
_AREA_RATIOS = (0.25, 4)
"""Beyond these, many points share one match by accident."""
_PERSPECTIVE_PRIOR = 0.01
"""Keeps a fit near affine where the points are too few or too close to say otherwise."""
_AFFINE_PRIOR = 1e-6
"""Only keeps the equations solvable where the points fix nothing."""


def fit_homographies(
    problems: Sequence[tuple[Points, Points]], tolerance: float, perspective: bool = True
) -> list[Homography]:
    """For each pair of K x 2 points and matches, the map that brings most within `tolerance`.

    Each has 3 points at least, and the two sides are at about the same scale.
    """
    if not problems:
        return []
    table = np.zeros((len(problems), min(max(len(p) for p, _ in problems), _MOST_POINTS), 4))
    counts = np.zeros(len(problems), int)
    for row, (points, matches) in enumerate(problems):
        counts[row] = min(len(points), _MOST_POINTS)
        kept = np.arange(counts[row]) * len(points) // counts[row]
        table[row, : counts[row]] = np.hstack([points[kept], matches[kept]])
    valid = np.arange(table.shape[1]) < counts[:, None]
    centres = table.sum(1) / counts[:, None]
    table = (table - centres[:, None]) * valid[..., None]
    spreads = np.sqrt(np.square(table[..., :2]).sum((1, 2)) / counts) + tolerance
    parts = table / spreads[:, None, None], valid, np.square(tolerance / spreads)[:, None]
    samples = torch.from_numpy((_DRAWS * counts[:, None, None]).astype(np.int64))
    with torch.autocast("cpu", enabled=False):
        tensors, mask, limits = (torch.from_numpy(part.astype(np.float32)) for part in parts)
        fitted = _fit(tensors, mask, limits, samples, perspective).numpy()
    before, after = _normalising(centres[:, :2], spreads), _normalising(centres[:, 2:], spreads)
    return list(np.linalg.inv(after) @ fitted @ before)


def _normalising(centres: Points, spreads: NDArray[np.float64]) -> NDArray[np.float64]:
    matrices = np.tile(np.eye(3), (len(centres), 1, 1))
    matrices[:, :2, 2] = -centres
    matrices[:, :2] /= spreads[:, None, None]
    return matrices


def _fit(
    table: Tensor, valid: Tensor, limits: Tensor, samples: Tensor, perspective: bool
) -> Tensor:
    """B x 3 x 3, from B x K x 4 matches: the best affine map through three, then least squares."""
    points, matches = torch.cat([table[..., :2], valid[..., None]], 2), table[..., 2:]
    problems = torch.arange(len(table), device="cpu")
    triples = problems[:, None, None], samples
    affine = torch.linalg.solve_ex(points[triples], matches[triples])[0]
    misses = (affine.mT @ points.mT[:, None]).sub_(matches.mT[:, None]).square_().sum(2)
    inliers = (misses < limits[..., None]) * valid[:, None]
    area = affine[..., 0, 0] * affine[..., 1, 1] - affine[..., 0, 1] * affine[..., 1, 0]
    votes = inliers.sum(2) * ((area > _AREA_RATIOS[0]) & (area < _AREA_RATIOS[1]))
    weights = inliers[problems, votes.argmax(1)]

    # Two equations for each match, in the first eight entries and a right-hand side.
    linear = torch.kron(torch.eye(2, device="cpu"), points[:, :, None])
    bent = -matches[..., None] * points[:, :, None, :2]
    equations = torch.cat([linear, bent * perspective, matches[..., None]], 3)
    ridge = torch.tensor([_AFFINE_PRIOR] * 6 + [_PERSPECTIVE_PRIOR] * 2, device="cpu").diag()
    for _ in range(_REFITS):
        normal = (equations * weights[..., None, None]).flatten(1, 2).mT @ equations.flatten(1, 2)
        entries = torch.linalg.solve_ex(normal[:, :8, :8] + ridge, normal[:, :8, 8])[0]
        homographies = torch.nn.functional.pad(entries, (0, 1), value=1).view(-1, 3, 3)
        mapped = points @ homographies.mT
        weights = ((mapped[..., :2] / mapped[..., 2:] - matches).square().sum(2) < limits) * valid
    return homographies.nan_to_num(0, 0, 0)
