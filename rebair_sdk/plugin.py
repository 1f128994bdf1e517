"""What plugins may need beyond `rebair_sdk`, `rebair_sdk.ops` and `rebair_sdk.registry`."""

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.checkpoints import read_weights
from rebair_sdk.backbones.downloads import cache_folder
from rebair_sdk.backbones.state_dicts import Weights
from rebair_sdk.data.degradations import Degradation
from rebair_sdk.matching.localization import Correspondences
from rebair_sdk.matching.matcher import PairBatch
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.references.reading import read_photos
from rebair_sdk.utils.config import Config
from rebair_sdk.utils.devices import Precision
from rebair_sdk.utils.files import PathLike
from rebair_sdk.utils.optim import make_optimizers, set_rate

__all__ = [
    "Backbone",
    "Config",
    "Correspondences",
    "Degradation",
    "PairBatch",
    "PathLike",
    "Precision",
    "ReferenceBatch",
    "Weights",
    "cache_folder",
    "make_optimizers",
    "read_photos",
    "read_weights",
    "set_rate",
]
