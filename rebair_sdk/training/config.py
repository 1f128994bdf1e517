"""The settings of a training run."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, ValidationError, field_validator, model_validator

from rebair_sdk.data.degradations import Degradation
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.refiner.config import AddonConfig
from rebair_sdk.utils.config import Config, complaint
from rebair_sdk.utils.distributed import Processes
from rebair_sdk.utils.files import PathLike, as_path, existing_file
from rebair_sdk.utils.validation import LARGEST_SCALE

NAMED = Path(__file__).parents[1] / "configs"
_MOST_STEPS = 10**9
_NEW_RATE, _WARPED_FEATURES_RATE, _FINE_TUNING_RATE = 2e-3, 6e-4, 3e-4
_CPU_BATCH, _CPU_CROP, _GPU_BATCH, _GPU_CROP = 4, 96, 24, 192
_GPU_BYTES_OF_A_CROP = 2**29
"""Over twice what the shipped add-on keeps for its backward pass, to leave room for the rest."""


class Phase(Config):
    """A part of a run in which only some stages run and learn."""

    stages: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)]
    """Counted from 1."""
    steps: int = Field(ge=1, le=_MOST_STEPS)
    learning_rate: float | None = Field(None, gt=0, le=1)


class TrainConfig(Config):
    """docs/training.md explains each field."""

    steps: int = Field(3000, ge=1, le=_MOST_STEPS)
    phases: tuple[Phase, ...] = ()
    batch_size: int | None = Field(None, ge=1, le=1024)
    accumulate: int = Field(1, ge=1, le=1024)
    crop: int | None = Field(None, ge=16, le=1024)
    reference_margin: int | None = Field(None, ge=0, le=512)
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float | None = Field(None, gt=0, le=1)
    loss: Literal["rmse", "l1"] = "rmse"
    seed: int = Field(0, ge=0, lt=2**63)
    layout: str = "auto"
    degradation: str = "bicubic"
    scales: tuple[Annotated[float, Field(ge=1, le=LARGEST_SCALE)], ...] = ()
    pool_size: int = Field(1000, ge=1)
    longest_side: int = Field(640, ge=32, le=10**6)
    max_references: int = Field(3, ge=1, le=16)
    spoil_references: bool = True
    unrelated_share: float = Field(0.2, ge=0, le=1)
    validation_share: float = Field(0.1, ge=0, le=0.5)
    validate_every: int = Field(500, ge=1)
    save_every: int | None = Field(None, ge=1)
    fall_back: bool = True
    tensorboard: bool = False
    addon: AddonConfig | None = None
    """The new add-on that `rebair train` makes. `train` trains the one that it is given."""

    @model_validator(mode="before")
    @classmethod
    def _add_up_phases(cls, fields: Any) -> Any:
        if isinstance(fields, Mapping) and fields.get("phases") and "steps" not in fields:
            phases = cls.model_validate({"phases": fields["phases"], "steps": 1}).phases
            return {**fields, "steps": sum(phase.steps for phase in phases)}
        return fields

    @field_validator("degradation")
    @classmethod
    def _check_degradation(cls, text: str) -> str:
        try:
            return Degradation(text).text
        except RebairError as error:
            raise ValueError(str(error)) from error

    @classmethod
    def from_toml(cls, path: PathLike) -> Self:
        """A file, or the name of a config in the package."""
        names = {file.stem: file for file in sorted(NAMED.glob("*.toml"))}
        if not as_path(path).is_file() and not as_path(path).suffix:
            if str(path) not in names:
                raise RebairError(f"The config '{path}' is no file, nor one of {', '.join(names)}.")
            path = names[str(path)]
        path = existing_file(path, "config")
        try:
            return cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        except UnicodeDecodeError as error:
            raise RebairError(f"The config {path} is not UTF-8 text: save it as UTF-8.") from error
        except ValidationError as error:
            raise RebairError(
                f"The config {path} has a bad value at {complaint(error)}."
            ) from error
        except (ValueError, RecursionError) as error:
            raise RebairError(
                f"The config {path} is not valid TOML: {first_line(error)}."
            ) from error

    def completed(self, restorer: Restorer, began: Mapping[str, Any], processes: Processes) -> Self:
        """What is left open follows the run that is resumed, or else the device and the add-on."""
        batch, crop, addon = _CPU_BATCH, _CPU_CROP, restorer.network.addon
        if restorer.device.type == "cuda":
            memory = torch.cuda.get_device_properties(restorer.device).total_memory
            crop, each = self.crop or _GPU_CROP, _GPU_BYTES_OF_A_CROP * addon.relative_memory
            batch = min(max(int(memory / each * (_GPU_CROP / crop) ** 2), 1), _GPU_BATCH)
        if began:
            batch = max(began["batch_size"] // (self.accumulate * processes.count), 1)
        rate = _WARPED_FEATURES_RATE if addon.config.warps_features else _NEW_RATE
        rate = rate if restorer.addon_name == "new" else _FINE_TUNING_RATE
        return self.replace(
            batch_size=self.batch_size or batch,
            crop=self.crop or began.get("crop", crop),
            learning_rate=self.learning_rate or began.get("learning_rate", rate),
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, and checked."""
        return type(self)(**{**dict(self), **changes})
