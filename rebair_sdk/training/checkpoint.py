"""The state of a run, from which it goes on exactly. docs/formats.md describes the file."""

from pathlib import Path
from typing import Any

from torch import Tensor

from rebair_sdk import addon_files
from rebair_sdk.errors import RebairError
from rebair_sdk.processes import Processes
from rebair_sdk.state_files import load_moments, moments_of, read_state, write_state
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.learner import Learner

FORMAT_VERSION = 1
NAME = "training.safetensors"

_Saved = tuple[dict[str, Any], dict[str, Tensor]]


class Checkpoint:
    """`identity` is JSON that names all that must stay the same for a run to go on."""

    def __init__(self, folder: Path, identity: dict[str, Any], learner: Learner) -> None:
        self.path = folder / NAME
        self._identity, self._learner = identity, learner

    def save(self, step: int) -> None:
        run = {
            "format_version": FORMAT_VERSION,
            "step": step,
            "identity": self._identity,
            "loss_scaler": self._learner.scaler.state_dict(),
        }
        write_state(self.path, "run", run, self._tensors())

    def resume(self, processes: Processes) -> int:
        """Give all processes the saved state, or else the leader's. Returns the steps done."""
        run, tensors = processes.from_leader(self._read)
        self._learner.addon.load_state_dict(
            {
                name.removeprefix("addon/"): t
                for name, t in tensors.items()
                if name.startswith("addon/")
            }
        )
        load_moments(self._learner.optimizers, tensors)
        if run.get("loss_scaler"):
            self._learner.scaler.load_state_dict(run["loss_scaler"])
        return run["step"]

    def _tensors(self) -> dict[str, Tensor]:
        weights = {f"addon/{name}": w for name, w in self._learner.addon.state_dict().items()}
        tensors = weights | moments_of(self._learner.optimizers)
        return {name: tensor.cpu() for name, tensor in tensors.items()}

    def _read(self) -> _Saved:
        folder, fresh = self.path.parent, ({"step": 0}, self._tensors())
        addon_files.check_can_hold_addon(folder)
        if not self.path.exists():
            if (folder / addon_files.WEIGHTS).exists():
                raise RebairError(
                    f"{folder} holds an add-on but no run to resume: train into a new folder."
                )
            return fresh
        run, tensors = read_state(self.path, "run", FORMAT_VERSION)
        if run["step"] == 0:
            return fresh
        # A setting that the run's release lacked had its default.
        started_with = TrainConfig().model_dump(mode="json") | run["identity"]
        for key, value in self._identity.items():
            if started_with.get(key, value) != value:
                raise RebairError(
                    f"The run in {folder} was started with a different {key}: "
                    "change that back to resume it, or train into another folder."
                )
        return run, tensors
