"""Losses that the core and plugins share."""

from torch import Tensor


def charbonnier(difference: Tensor) -> Tensor:
    """For values in 0..255 units."""
    return (difference.square() + 1e-3).sqrt().mean()


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over a batch of each N x 1 x H x W map's own weighted mean, or 0 without weights."""
    return ((values * weights).sum((1, 2, 3)) / (weights.sum((1, 2, 3)) + 1)).mean()


def flow_loss(flow: Tensor, truth: Tensor, known: Tensor, tolerance: float) -> Tensor:
    """For N x 2 x H x W flows, where N x 1 x H x W is `known`.

    The root of the distance, so that hopeless matches do not drown those that are nearly right.
    """
    return weighted_mean(((flow - truth).square().sum(1, True) + tolerance**2) ** 0.25, known)
