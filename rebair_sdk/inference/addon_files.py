"""The folder in which an add-on is saved. docs/formats.md describes it."""

import json
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import Field, ValidationError

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.backbones.fingerprint import Fingerprint
from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.inference.saved_matchers import MatcherRecord, record_of
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.refiner.config import AddonConfig
from rebair_sdk.utils.config import Config, complaint
from rebair_sdk.utils.files import PathLike, as_path, existing_file, write_bytes
from rebair_sdk.utils.serialization import check_format_version

FORMAT_VERSION = 3
SHIPPED = Path(__file__).parents[1] / "weights" / "standard"
CONFIG, WEIGHTS, CARD = "config.json", "addon.safetensors", "README.md"
_SEAL = b"\n<!-- Once edited, this card is never rewritten: "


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
        addon=addon.config,
    )


def check_can_hold_addon(folder: Path) -> None:
    """Refuse a folder in which saving would replace somebody else's files."""
    folder = Path(os.path.realpath(folder))
    if folder.exists() and not folder.is_dir():
        raise RebairError(f"Cannot save an add-on in {folder}: it is a file, not a folder.")
    for name in (CONFIG, CARD):
        if (folder / name).exists() and not (folder / WEIGHTS).exists():
            raise RebairError(
                f"Saving an add-on in {folder} would replace its {name}: use a new folder."
            )


def save(
    folder: PathLike,
    addon: Addon,
    backbone: Backbone,
    matchers: Sequence[Matcher | None],
    notes: Mapping[str, str],
) -> None:
    folder, manifest = as_path(folder), describe(addon, backbone, matchers)
    check_can_hold_addon(folder)
    weights = {name: weight.cpu().contiguous() for name, weight in addon.state_dict().items()}
    write_bytes(folder / WEIGHTS, safetensors.torch.save(weights))
    write_bytes(folder / CONFIG, manifest.model_dump_json(indent=2).encode() + b"\n")
    if not _is_edited(folder / CARD):
        write_bytes(folder / CARD, _sealed(_card(manifest, addon, notes).encode()))


def read_manifest(folder: PathLike) -> Manifest:
    folder = as_path(folder)
    if not folder.is_dir():
        raise RebairError(f"Cannot read the add-on {folder}: there is no such folder.")
    path = existing_file(folder / CONFIG, "add-on's description")
    try:
        fields = json.loads(path.read_bytes())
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


def read_addon(folder: PathLike, manifest: Manifest) -> Addon:
    path = existing_file(Path(folder) / WEIGHTS, "add-on's weights")
    try:
        weights = {name: w.float() for name, w in safetensors.torch.load(path.read_bytes()).items()}
    except safetensors.SafetensorError as error:
        raise RebairError(f"{path} is cut short or damaged: {first_line(error)}.") from error
    # Without memory at first, since a description can ask for any amount.
    with torch.device("meta"):
        addon = Addon(manifest.addon, manifest.feature_channels)
    layers = addon.state_dict()
    if {n: w.shape for n, w in layers.items()} != {n: w.shape for n, w in weights.items()}:
        raise RebairError(f"{path} does not have the layers that {CONFIG} describes.")
    laid_out = {n: torch.empty_like(layers[n], device="cpu").copy_(w) for n, w in weights.items()}
    addon.load_state_dict(laid_out, assign=True)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise RebairError(f"{path} is damaged: some weights are not numbers.")
    return addon


def check_fit(folder: PathLike, manifest: Manifest, backbone: Backbone) -> None:
    """Refuse a backbone of the wrong shape, and warn of one with other weights."""
    made_for, given = manifest.backbone, backbone.fingerprint()
    fits = made_for.scale == given.scale
    if manifest.split == "features":
        fits = fits and made_for.shapes == given.shapes
    if not fits:
        raise RebairError(
            f"The add-on {folder} was made for {made_for.name} (x{made_for.scale}) and does not "
            f"fit {given.name} (x{given.scale}): use that backbone, or train a new add-on."
        )
    if made_for.weights != given.weights:
        message = (
            f"The add-on {folder} was trained behind {made_for.name}, "
            f"and {given.name} has other weights, so it may help less."
        )
        warnings.warn(message, RebairWarning, stacklevel=4)


def _sealed(card: bytes) -> bytes:
    return card + _SEAL + b"%08x -->\n" % zlib.crc32(card)


def _is_edited(card: Path) -> bool:
    return card.exists() and (text := card.read_bytes()) != _sealed(text.partition(_SEAL)[0])


def _card(manifest: Manifest, addon: Addon, notes: Mapping[str, str]) -> str:
    rows = {
        "Backbone": f"{manifest.backbone.name} (x{manifest.backbone.scale})",
        "Split": manifest.split,
        "Matchers": ", ".join(filter(None, manifest.matchers)),
        "Parameters": f"{sum(weight.numel() for weight in addon.parameters()):,}",
        **notes,
    }
    # An indented block, so that a file's name stays text whatever it contains.
    facts = "".join(f"    {key}: {' '.join(value.split())}\n" for key, value in rows.items())
    return (
        "# A rebair-sdk add-on\n\nIt adds detail from reference photos to a frozen backbone, "
        f"whose weights it lacks.\nLoad it with `wrap(backbone, addon=folder)`.\n\n{facts}"
    )
