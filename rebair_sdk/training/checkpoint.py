"""The state of a run, from which it goes on exactly. docs/formats.md describes the file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from rebair_sdk.addon_files import check_format_version
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import write_bytes

FORMAT_VERSION = 1
NAME = "training.safetensors"


class Checkpoint:
    """`identity` is JSON that names all that must stay the same for a run to go on."""

    def __init__(
        self,
        folder: Path,
        identity: dict[str, Any],
        addon: nn.Module,
        optimizers: Sequence[Optimizer],
    ) -> None:
        self.path = folder / NAME
        self._identity, self._addon, self._optimizers = identity, addon, optimizers

    def save(self, step: int) -> None:
        tensors = {f"addon/{name}": weight for name, weight in self._addon.state_dict().items()}
        for number, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {
                    f"optimizer{number}/{index}.{key}": value for key, value in state.items()
                }
        run = {"format_version": FORMAT_VERSION, "step": step, "identity": self._identity}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        write_bytes(self.path, safetensors.torch.save(tensors, {"run": json.dumps(run)}))

    def resume(self) -> int:
        """Load the saved state, if there is one, and return the number of steps done."""
        if not self.path.exists():
            return 0
        try:
            with safe_open(self.path, "pt") as file:
                run = json.loads((file.metadata() or {}).get("run", "{}"))
            tensors = safetensors.torch.load(self.path.read_bytes())
        except (SafetensorError, ValueError, OSError) as error:
            raise RebairError(
                f"Cannot resume from {self.path}: it is damaged ({first_line(error)})."
            ) from error
        check_format_version(run.get("format_version"), FORMAT_VERSION, self.path)
        if run["step"] == 0:
            return 0
        for key, value in run["identity"].items():
            if self._identity.get(key) != value:
                raise RebairError(
                    f"The run in {self.path.parent} was started with a different {key}: "
                    "change that back to resume it, or train into another folder."
                )
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            part, _, key = name.partition("/")
            parts[part][key] = tensor
        self._addon.load_state_dict(parts["addon"])
        for number, optimizer in enumerate(self._optimizers):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for name, tensor in parts[f"optimizer{number}"].items():
                index, _, key = name.partition(".")
                state[int(index)][key] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        return run["step"]
