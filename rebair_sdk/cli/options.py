"""Options that several commands share."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rebair_sdk
from rebair_sdk.errors import RebairError

if TYPE_CHECKING:
    from rebair_sdk import Adaptation, AddonConfig, Restorer

DEFAULT_BACKBONE = "blind"

BACKBONE_HELP = "A checkpoint, a URL, hf://org/repo/file, or a name from `rebair plugins`."
Backbone = Annotated[
    str | None,
    Option(help=f"{BACKBONE_HELP} By default {DEFAULT_BACKBONE}, or an add-on's own shipped one."),
]
Addon = Annotated[
    str, Option(help="A saved add-on (folder, file, URL or hf://), auto (shipped) or none.")
]
Matchers = Annotated[
    list[str] | None, Option("--matcher", help="Replaces the matcher of its role; may be repeated.")
]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or fp16.")]
Quality = Annotated[str, Option(help="best, or fast: stop after the add-on's first stage.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Adapt = Annotated[str | None, Option(help="A test-time adaptation from `rebair plugins`.")]
AdaptSettings = Annotated[
    list[str] | None,
    Option("--adapt-set", help="For the adaptation, such as mode=domain; may be repeated."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", help="What the checkpoint lacks, such as res_scale=0.1; may be repeated."),
]
Plugin = Annotated[str | None, Option(help="The plugin to load the backbone, if several could.")]
Output = Annotated[
    str, Option("--output", "-o", metavar="PATH", help="A file for one photo, or a folder.")
]
Recursive = Annotated[bool, Option("--recursive", "-r", help="Also read subfolders.")]
KeepPrivate = Annotated[
    bool, Option("--keep-private", help="Keep the GPS position and serial numbers.")
]
LEFT_OUT_PRIVATE = "GPS positions and serial numbers were left out: --keep-private keeps them."
Seed = Annotated[int, Option(min=0, help="Of the damage.")]
DEGRADATION_HELP = (
    "Steps such as bicubic, noise:25 or blur:1,bicubic,jpeg:60-90; real-world; "
    "div2k-c, div2k-mc or one of their corruptions, such as GaussianNoise."
)
LAYOUT_HELP = "auto, scenes, pairs, cufed5, cufed5-single, cufed, wr-sr, lmr, lmr-train or div2k-c."


def wrapped(
    backbone: str | None,
    addon: str | AddonConfig,
    matchers: list[str] | None,
    settings: list[str] | None,
    **options: Any,
) -> Restorer:
    return rebair_sdk.wrap(
        backbone or _default_backbone(addon),
        addon=None if addon == "none" else addon,
        matchers=matchers,
        settings=dict(map(_setting, settings or ())),
        **options,
    )


def _default_backbone(addon: str | AddonConfig) -> str:
    """A saved add-on is made for one backbone."""
    from rebair_sdk.inference.addon_sources import read_saved
    from rebair_sdk.registry import find_offer

    if not isinstance(addon, str) or addon in ("auto", "none"):
        return DEFAULT_BACKBONE
    name = read_saved(addon).manifest.backbone.name
    return name if find_offer("rebair_backbones", name) else DEFAULT_BACKBONE


def adaptation(name: str | None, settings: list[str] | None) -> Adaptation | None:
    if settings and not name:
        raise RebairError("--adapt-set needs --adapt.")
    return rebair_sdk.load_adaptation(name, **dict(map(_setting, settings or ()))) if name else None


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise RebairError(f"A setting is NAME=VALUE, not '{text}'.")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value
