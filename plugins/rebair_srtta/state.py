"""What has been learned, and its file. docs/formats.md describes that."""

from dataclasses import dataclass, field

from torch import Tensor

from rebair_sdk import RebairError, read_state, write_state
from rebair_sdk.plugin import PathLike

FORMAT_VERSION = 1
_KIND, _WEIGHTS = "srtta", "weights/"


@dataclass(frozen=True)
class State:
    """By default, nothing."""

    backbone: str = ""
    fingerprint: str = ""
    """Of the backbone's own weights."""
    images: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict, repr=False)
    moments: dict[str, Tensor] = field(default_factory=dict, repr=False)

    def save(self, path: PathLike) -> None:
        facts = {
            "format_version": FORMAT_VERSION,
            "backbone": self.backbone,
            "fingerprint": self.fingerprint,
            "images": self.images,
        }
        weights = {_WEIGHTS + name: weight for name, weight in self.weights.items()}
        write_state(path, _KIND, facts, weights | self.moments)

    @classmethod
    def load(cls, path: PathLike) -> "State":
        facts, tensors = read_state(path, _KIND, FORMAT_VERSION)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise RebairError(f"{path} is damaged: some weights are not numbers.")
        names = [name for name in tensors if name.startswith(_WEIGHTS)]
        weights = {name.removeprefix(_WEIGHTS): tensors.pop(name) for name in names}
        try:
            return cls(
                facts["backbone"], facts["fingerprint"], int(facts["images"]), weights, tensors
            )
        except (KeyError, TypeError, ValueError) as error:
            raise RebairError(
                f"{path} is damaged: it does not say what it was made for."
            ) from error
