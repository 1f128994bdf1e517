"""Choosing among references, separately at each position."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rebair_sdk.refiner.blocks import conv

_LOGIT_LIMIT = 20.0


class ReferenceAttention(nn.Module):
    """Multi-head attention over the references, and over "none", whose value is zero."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = conv(channels, channels, 1)
        self.key = conv(channels, channels, 1)
        self.value = conv(channels, channels, 1)
        self.merit = conv(channels, heads, 1)

    def forward(
        self, features: Tensor, references: Iterable[tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Each reference is N x C x H x W features and an N x 1 x H x W mask of where it exists.

        Returns the mixed values, N x C x H x W, and the references' shares, N x R x H x W.
        """
        query = self._by_head(self.query(features))
        mixed, weights = torch.zeros((), device=query.device), []
        for reference, exists in references:
            logit = (query * self._by_head(self.key(reference))).mean(-1, keepdim=True).float()
            logit = logit + self._by_head(self.merit(reference))
            # Bounded logits need no running maximum, so the softmax is two plain sums.
            weight = (_LOGIT_LIMIT * (logit / _LOGIT_LIMIT).tanh()).exp() * exists[
                :, 0, ..., None, None
            ]
            mixed = mixed + weight * self._by_head(self.value(reference))
            weights.append(weight)
        total = 1 + sum(weights)
        shares = torch.stack([(weight / total).mean((3, 4)) for weight in weights], 1)
        return (mixed / total).flatten(3).permute(0, 3, 1, 2).to(features.dtype), shares

    def _by_head(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).unflatten(3, (self.heads, -1))
