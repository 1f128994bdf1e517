"""The description of a saved add-on. docs/formats.md lists its keys."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.fingerprint import Fingerprint
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.inference.saved_matchers import MatcherRecord, record_of
from rebair_sdk.inference.saved_plugins import PluginRecord, backbone_plugins, matcher_plugins
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.refiner.config import AddonConfig
from rebair_sdk.utils.config import Config, complaint
from rebair_sdk.utils.serialization import check_format_version

FORMAT_VERSION = 4


class Manifest(Config):
    format_version: int
    split: Literal["image", "features"]
    feature_channels: int | None = Field(ge=1, le=4096)
    layer: str | None
    """Where the backbone was split, if that was at a named layer."""
    backbone: Fingerprint
    matchers: tuple[str | None, ...]
    """None for a stage that goes on from the stage before."""
    matcher_records: tuple[MatcherRecord | None, ...] = ()
    plugins: tuple[PluginRecord, ...] = Field((), max_length=32)
    addon: AddonConfig


def describe(addon: Addon, backbone: Backbone, matchers: Sequence[Matcher | None]) -> Manifest:
    split = backbone.spec.split
    return Manifest(
        format_version=FORMAT_VERSION,
        split="features" if addon.feature_channels else "image",
        feature_channels=addon.feature_channels,
        layer=split if addon.feature_channels and isinstance(split, str) else None,
        backbone=backbone.fingerprint(),
        matchers=tuple(None if one is None else one.label for one in matchers),
        matcher_records=tuple(None if one is None else record_of(one) for one in matchers),
        plugins=backbone_plugins(backbone) + matcher_plugins(m.label for m in matchers if m),
        addon=addon.config,
    )


def parse_manifest(text: str | bytes, path: Path) -> Manifest:
    """`path` is where it came from."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RebairError(f"{path} is not valid JSON: {first_line(error)}.") from error
    check_format_version(
        fields.get("format_version") if isinstance(fields, dict) else None, FORMAT_VERSION, path
    )
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        raise RebairError(f"{path} does not describe an add-on: {complaint(error)}.") from error
    if len(manifest.matchers) != len(manifest.addon.stages) or not manifest.matchers[0]:
        raise RebairError(f"{path} does not name one matcher for each stage.")
    return manifest
