"""The interface of test-time adaptation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rebair_sdk import registry
from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.errors import RebairError
from rebair_sdk.utils.files import PathLike


class Adaptation(ABC):
    @property
    def carries_over(self) -> bool:
        """Whether an image's result depends on the images before it."""
        return False

    @abstractmethod
    def adapt(self, backbone: Backbone, image: Tensor, references: Sequence[Tensor]) -> Backbone:
        """The backbone to restore `image` with. The add-on then works on its output.

        `image` is 1 x C x H x W and each reference 1 x 3 x h x w, all in 0..1. Leave `backbone`
        as it is: return it, or train and return a `backbone.trainable_copy(...)`. Gradients are
        on, even inside the caller's `no_grad` or `inference_mode`.
        """

    def adapt_for_scale(
        self, backbone: Backbone, image: Tensor, references: Sequence[Tensor], scale: float
    ) -> Backbone:
        """What the restorer calls. Override it too if the scale that was asked for matters."""
        return self.adapt(backbone, image, references)

    def start_domain(self) -> None:  # noqa: B027
        """Called when the images that follow have another kind of damage than those before."""

    def save(self, path: PathLike) -> None:
        """Write what has been learned, for `--save-state`."""
        raise RebairError(f"{type(self).__name__} has no state to save.")

    def check_can_divide(self, processes: int) -> None:
        if processes > 1 and self.carries_over:
            raise RebairError(
                "This adaptation carries over from image to image, so it needs a single process."
            )


def load_adaptation(name: str, **options: Any) -> Adaptation:
    """An adaptation by name; `rebair plugins` lists them."""
    return registry.load_offer("rebair_adaptations", "adaptation", name, **options)
