"""The add-on: stages that take and return tensors alone."""

from rebair_sdk.refiner.config import AligningStageConfig, StageConfig

__all__ = ["AligningStageConfig", "StageConfig"]
