"""The typed settings of an add-on."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rebair_sdk.utils.config import Config, Role


class StageConfig(Config):
    """A stage that takes its matcher's flow as it is."""

    role: Role
    """Which matcher feeds this stage."""
    match_against: Literal["input", "result"]
    """The enlarged input, or the result so far."""
    alignment: Literal["post", "pre", "pixels", "bands"]
    """Warp the reference's features at each scale, its shallow features, or its pixels.

    `pixels` borrows only what is finer than the input's pixels, and `bands` coarser texture too.
    """
    channels: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=4)
    ]
    """From fine to coarse; each scale is half the size of the last."""
    fold: Literal[1, 2, 4] = 1
    """The finest scale packs `fold` x `fold` pixels into one position."""
    heads: int = Field(4, ge=1)
    dense_layers: int = Field(4, ge=1, le=16)
    growth: float = Field(0.5, gt=0, le=2)
    """The channels that each layer of a dense block adds, as a share of the block's."""

    halo: ClassVar[int] = 48
    """The pixels of context that a tile needs on each side."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if any(width % self.heads for width in self.channels):
            raise ValueError(f"channels {self.channels} must be multiples of {self.heads} heads")
        return self

    @property
    def warps_pixels(self) -> bool:
        return self.alignment in ("pixels", "bands")

    @property
    def stride(self) -> int:
        return self.fold * 2 ** (len(self.channels) - 1)


class AligningStageConfig(Config):
    """A stage that learns to align each reference, from its matcher's flow or the last stage's."""

    role: Role
    match_against: Literal["input", "result"] = "result"
    alignment: Literal["learned"] = "learned"
    rounds: int = Field(1, ge=1, le=16)
    """Of the aligner."""
    channels: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=4)
    ]
    """Of the U-Net that fuses, from half the image's size down."""
    blocks: tuple[Annotated[int, Field(ge=0, le=16)], ...]
    """For each of those scales: its residual blocks on the way down, and again on the way up."""
    least_sharpness: float = Field(0.35, ge=0, le=0.9)
    """A reference is ignored where it has less than this share of the image's texture energy."""

    fold: ClassVar[int] = 2
    stride: ClassVar[int] = 16
    halo: ClassVar[int] = 16
    warps_pixels: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if len(self.blocks) != len(self.channels):
            raise ValueError(f"blocks {self.blocks} needs a number for each of {self.channels}")
        return self


AnyStageConfig = Annotated[StageConfig | AligningStageConfig, Field(discriminator="alignment")]


def _paper_stages(width: int) -> tuple[StageConfig, ...]:
    size: dict[str, Any] = {
        "channels": (width, 2 * width, 4 * width),
        "dense_layers": 5,
        "growth": 29 / 64,
    }
    return (
        StageConfig(role="robust", match_against="input", alignment="post", **size),
        StageConfig(role="precise", match_against="result", alignment="pre", **size),
    )


def _tiny_stages(precise_alignment: str) -> tuple[StageConfig, ...]:
    size: dict[str, Any] = {"heads": 2, "dense_layers": 2, "growth": 1.0}
    robust = {**size, "alignment": "pixels", "channels": (32, 32), "fold": 4}
    precise = {**size, "alignment": precise_alignment, "channels": (32, 48, 64), "fold": 2}
    return (
        StageConfig(role="robust", match_against="input", **robust),
        StageConfig(role="precise", match_against="result", **precise),
    )


PRESETS: dict[str, tuple[AnyStageConfig, ...]] = {
    "standard": (
        AligningStageConfig(role="robust", rounds=3, channels=(32, 64, 96), blocks=(0, 1, 1)),
        AligningStageConfig(role="precise", rounds=1, channels=(48, 96, 128), blocks=(1, 2, 1)),
    ),
    "tiny": _tiny_stages("pixels"),
    "general": _tiny_stages("bands"),
    "small": _paper_stages(32),
    "large": _paper_stages(64),
}


class AddonConfig(Config):
    """The shape of a new add-on: a preset, or stages written out."""

    preset: Literal["standard", "tiny", "general", "small", "large"] = "tiny"
    stages: Annotated[tuple[AnyStageConfig, ...], Field(min_length=1, max_length=4)] = PRESETS[
        "tiny"
    ]

    @property
    def warps_features(self) -> bool:
        """Whether any stage has the paper's alignments."""
        return any(stage.alignment in ("post", "pre") for stage in self.stages)

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, fields: Any) -> Any:
        if isinstance(fields, Mapping) and str(fields.get("preset")) in PRESETS:
            return {"stages": PRESETS[fields["preset"]], **fields}
        return fields
