"""Options that several commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rebair_sdk

if TYPE_CHECKING:
    from rebair_sdk import AddonConfig, Restorer

DEFAULT_BACKBONE = "tiny-edsr-x4"

Backbone = Annotated[str, Option(help="A checkpoint file, or a name from `rebair plugins`.")]
Addon = Annotated[str, Option(help="A saved add-on's folder, auto (the shipped one) or none.")]
Matchers = Annotated[
    list[str] | None, Option("--matcher", help="Replaces the matcher of its role; may be repeated.")
]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or fp16.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Adapt = Annotated[str | None, Option(help="A test-time adaptation from `rebair plugins`.")]
DEGRADATION_HELP = "Steps such as bicubic, noise:25 or blur:1,bicubic,jpeg:60-90."


def wrapped(
    backbone: str, addon: str | AddonConfig, matchers: list[str] | None, **options: Any
) -> Restorer:
    chosen = None if addon == "none" else addon
    return rebair_sdk.wrap(backbone, addon=chosen, matchers=matchers or (), **options)
