"""The settings of a training run."""

import tomllib
from typing import Literal, Self

from pydantic import Field, ValidationError, field_validator

from rebair_sdk.config import AddonConfig, Config, complaint
from rebair_sdk.degradations import Degradation
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import PathLike, existing_file


class TrainConfig(Config):
    """docs/training.md explains each field."""

    steps: int = Field(3000, ge=1)
    batch_size: int = Field(16, ge=1, le=1024)
    crop: int = Field(64, ge=16, le=1024)
    learning_rate: float = Field(2e-3, gt=0, le=1)
    loss: Literal["rmse", "l1"] = "rmse"
    seed: int = Field(0, ge=0, lt=2**63)
    degradation: str = "bicubic"
    variants: int = Field(1, ge=1, le=100)
    longest_side: int = Field(640, ge=32)
    max_references: int = Field(3, ge=1, le=16)
    unrelated_share: float = Field(0.2, ge=0, le=1)
    validation_share: float = Field(0.1, ge=0, le=0.5)
    validate_every: int = Field(500, ge=1)
    addon: AddonConfig | None = None
    """The new add-on that `rebair train` makes. `train` trains the one that it is given."""

    @field_validator("degradation")
    @classmethod
    def _check_degradation(cls, text: str) -> str:
        try:
            return Degradation(text).text
        except RebairError as error:
            raise ValueError(str(error)) from error

    @classmethod
    def from_toml(cls, path: PathLike) -> Self:
        path = existing_file(path, "config")
        try:
            return cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        except UnicodeDecodeError as error:
            raise RebairError(f"The config {path} is not UTF-8 text: save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise RebairError(
                f"The config {path} is not valid TOML: {first_line(error)}."
            ) from error
        except ValidationError as error:
            raise RebairError(
                f"The config {path} has a bad value at {complaint(error)}."
            ) from error
