"""The settings of SRTTA. docs/adaptation.md explains each."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from rebair_sdk.plugin import Config


class Budget(NamedTuple):
    steps: int
    batch_size: int
    crop: int
    learning_rate: float
    preserve: float


class SrttaConfig(Config):
    preset: Literal["default", "paper"] = "default"
    mode: Literal["image", "domain", "lifelong"] = "image"
    damage: str = "auto"
    classifier: Path | None = None
    clean_photos: Any = None
    state: Path | None = None
    seed: int = Field(0, ge=0, lt=2**63)
    steps: int | None = Field(None, ge=0, le=100_000)
    batch_size: int | None = Field(None, ge=1, le=1024)
    crop: int | None = Field(None, ge=8, le=256)
    learning_rate: float | None = Field(None, gt=0)
    preserve: float | None = Field(None, ge=0, lt=1)

    def budget(self, cost: float) -> Budget:
        """The preset's, for a backbone of this `Trial.cost`, unless it was overridden."""
        if self.preset == "paper":
            usual = Budget(10, 32, 64, 5e-5, 0.5)
        else:
            steps = min(max(round(3.3e5 / cost), 20), 100)
            usual = Budget(steps, 6, 32, 0.08, 0.5 if self.mode == "lifelong" else 0)
        given = self.model_dump(include=set(Budget._fields), exclude_none=True)
        return usual._replace(**given)
