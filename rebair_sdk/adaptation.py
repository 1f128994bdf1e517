"""The interface of test-time adaptation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone


class Adaptation(ABC):
    @abstractmethod
    def adapt(self, backbone: Backbone, image: Tensor, references: Sequence[Tensor]) -> Backbone:
        """The backbone to restore `image` with. The add-on then works on its output.

        `image` is 1 x C x H x W and each reference 1 x 3 x h x w, all in 0..1. Leave `backbone`
        as it is: return it, or train and return a `backbone.trainable_copy(...)`. Gradients are
        on, even inside the caller's `no_grad` or `inference_mode`.
        """
