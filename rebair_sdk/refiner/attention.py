"""Choosing among references, separately at each position."""

from torch import Tensor, nn

from rebair_sdk.ops import conv
from rebair_sdk.ops.reference_batch import ReferenceBatch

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
        self, features: Tensor, theirs: Tensor, exists: Tensor, references: ReferenceBatch
    ) -> tuple[Tensor, Tensor]:
        """`features` is N x C x H x W, `theirs` R x C x H x W and the mask `exists` R x 1 x H x W.

        Returns the mixed values, N x C x H x W, and the references' shares, R x 1 x H x W.
        """
        query = self._by_head(references.for_each(self.query(features)))
        logits = (query * self._by_head(self.key(theirs))).mean(-1).float()
        logits = logits + self.merit(theirs).permute(0, 2, 3, 1)
        # Bounded logits need no running maximum, so the softmax is two plain sums.
        weights = (_LOGIT_LIMIT * (logits / _LOGIT_LIMIT).tanh()).exp() * exists[:, 0, ..., None]
        shares = weights / references.for_each(1 + references.sum_by_image(weights, len(features)))
        values = self._by_head(self.value(theirs)) * shares[..., None].to(features.dtype)
        mixed = references.sum_by_image(values.flatten(3), len(features))
        return mixed.permute(0, 3, 1, 2), shares.mean(3)[:, None]

    def _by_head(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).unflatten(3, (self.heads, -1))
