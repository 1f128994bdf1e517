"""The state of a run, from which it goes on exactly. docs/formats.md describes the file."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from rebair_sdk.errors import RebairError
from rebair_sdk.inference import addon_files
from rebair_sdk.training.trainer import Trainer
from rebair_sdk.utils.serialization import load_moments, moments_of, read_state, write_state

FORMAT_VERSION = 2
NAME = "training.safetensors"


class Checkpoint(NamedTuple):
    step: int
    identity: dict[str, Any]
    """JSON that names all that must stay the same for a run to go on."""
    fine_tunes_shipped: bool
    loss_scaler: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def of(
        cls, trainer: Trainer, step: int, identity: dict[str, Any], fine_tunes_shipped: bool
    ) -> "Checkpoint":
        weights = {n.replace(".", "/", 1): w for n, w in trainer.trained.state_dict().items()}
        tensors = weights | moments_of(trainer.optimizers)
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
        return cls(step, identity, fine_tunes_shipped, trainer.scaler.state_dict(), tensors)

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        """None if no step has been saved there. A folder with other files to lose is refused."""
        addon_files.check_can_hold_addon(folder)
        if not (folder / NAME).exists():
            if (folder / addon_files.WEIGHTS).exists():
                raise RebairError(
                    f"{folder} holds an add-on but no run to resume: train into a new folder."
                )
            return None
        run, tensors = read_state(folder / NAME, "run", FORMAT_VERSION)
        facts = run["identity"], run.get("fine_tunes_shipped", False), run.get("loss_scaler", {})
        return cls(run["step"], *facts, tensors) if run["step"] else None

    def save(self, folder: Path) -> None:
        run = {"format_version": FORMAT_VERSION, **self._asdict()}
        write_state(folder / NAME, "run", run, run.pop("tensors"))

    def check_same_run(self, identity: dict[str, Any], folder: Path) -> None:
        """A setting that the run's release lacked may have any value."""
        for key, value in identity.items():
            if self.identity.get(key, value) != value:
                raise RebairError(
                    f"The run in {folder} was started with a different {key}: "
                    "change that back to resume it, or train into another folder."
                )

    def restore(self, trainer: Trainer) -> None:
        names = trainer.trained.state_dict()
        trainer.trained.load_state_dict({n: self.tensors[n.replace(".", "/", 1)] for n in names})
        load_moments(trainer.optimizers, self.tensors)
        if self.loss_scaler:
            trainer.scaler.load_state_dict(self.loss_scaler)
