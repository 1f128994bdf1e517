"""A backbone's features, as an add-on with feature paths reads and changes them."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.spec import Encoding
from rebair_sdk.ops.colour import to_rgb
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import Size, size_of


@dataclass
class BackboneFeatures:
    """The backbone's features F, in units near 0..1 and at the size of the output."""

    backbone: Backbone
    encoding: Encoding
    size: Size

    @cached_property
    def features(self) -> Tensor:
        return resize(self.encoding.features / self.backbone.spec.feature_unit, self.size)

    @cached_property
    def decoded(self) -> Tensor:
        return self.backbone.decode(*self.encoding)

    def effect(self, change: Tensor) -> Tensor:
        """N x 3 x H x W: what adding `change` to the features does to the decoded image."""
        features, context = self.encoding
        change = resize(change, size_of(features)) * self.backbone.spec.feature_unit
        return to_rgb(
            resize(self.backbone.decode(features + change, context) - self.decoded, self.size)
        )
