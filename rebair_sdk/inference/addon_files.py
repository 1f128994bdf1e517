"""An add-on on the disk, as a folder or as one file. docs/formats.md describes both.

Either may come from a stranger, so all that is read has a limit.
"""

import os
import stat
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from rebair_sdk.backbones.backbone import Backbone
from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.inference.addon_cards import is_edited, new_card, shared_card
from rebair_sdk.inference.addon_manifest import FORMAT_VERSION, Manifest, parse_manifest
from rebair_sdk.inference.addon_manifest import describe as describe
from rebair_sdk.inference.saved_matchers import without_paths
from rebair_sdk.inference.saved_plugins import matcher_plugins
from rebair_sdk.matching.matcher import Matcher
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.utils.files import PathLike, as_path, existing_file, status_of, write_bytes

SHIPPED = Path(__file__).parents[1] / "weights" / "standard"
CONFIG, WEIGHTS, CARD = "config.json", "addon.safetensors", "README.md"
SUFFIX = ".safetensors"
"""Of an add-on in one file."""
MOST_TEXT_BYTES, MOST_WEIGHT_BYTES = 2**20, 2**30
"""The largest preset takes a tenth of the latter."""

_MANIFEST_KEY, _CARD_KEY = "rebair_addon", "card"


class SavedAddon(NamedTuple):
    manifest: Manifest
    addon: Addon
    card: str = ""

    def for_sharing(self) -> "SavedAddon":
        """In today's format, with its plugins named, and without local paths."""
        old = self.manifest
        fields = {
            "format_version": FORMAT_VERSION,
            "matcher_records": tuple(one and without_paths(one) for one in old.matcher_records),
            "plugins": old.plugins or matcher_plugins(old.matchers),
        }
        manifest = old.model_copy(update=fields)
        return SavedAddon(manifest, self.addon, shared_card(self.card, manifest, self.addon))

    def write(self, path: Path, replace: bool = True) -> None:
        """As one file if the name ends in `SUFFIX`, and else as a folder."""
        weights = {name: w.cpu().contiguous() for name, w in self.addon.state_dict().items()}
        text = self.manifest.model_dump_json(indent=2) + "\n"
        if names_one_file(path):
            _check_replaceable(path)
            metadata = {_MANIFEST_KEY: text, _CARD_KEY: self.card}
            write_bytes(path, safetensors.torch.save(weights, metadata), replace=replace)
            return
        check_can_hold_addon(path)
        write_bytes(path / WEIGHTS, safetensors.torch.save(weights), replace=replace)
        write_bytes(path / CONFIG, text.encode())
        card = path / CARD
        if not (card.exists() and is_edited(card.read_bytes().decode(errors="replace"))):
            write_bytes(card, self.card.encode(errors="replace"))


def names_one_file(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX and not path.is_dir()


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
    path: PathLike,
    addon: Addon,
    backbone: Backbone,
    matchers: Sequence[Matcher | None],
    notes: Mapping[str, str],
) -> None:
    path, manifest = as_path(path), describe(addon, backbone, matchers)
    saved = SavedAddon(manifest, addon, new_card(manifest, addon, notes))
    (saved.for_sharing() if names_one_file(path) else saved).write(path)


def read_folder(folder: Path) -> SavedAddon:
    manifest, card = read_manifest(folder), folder / CARD
    return SavedAddon(manifest, read_addon(folder, manifest), read_card(card))


def read_file(path: Path) -> SavedAddon:
    metadata = read_metadata(_within(path, "add-on", MOST_WEIGHT_BYTES))
    if _MANIFEST_KEY not in metadata:
        raise RebairError(
            f"{path} is not an add-on in one file: if it is a part of one, give its folder."
        )
    if max(map(len, metadata.values())) > MOST_TEXT_BYTES:
        raise RebairError(f"{path} has a description of more than {MOST_TEXT_BYTES >> 20} MB.")
    manifest = parse_manifest(metadata[_MANIFEST_KEY], path)
    return SavedAddon(manifest, read_weights(path, manifest), metadata.get(_CARD_KEY, ""))


def read_manifest(folder: PathLike) -> Manifest:
    folder = as_path(folder)
    if not folder.is_dir():
        raise RebairError(f"Cannot read the add-on {folder}: there is no such folder.")
    return read_config(folder / CONFIG)


def read_addon(folder: PathLike, manifest: Manifest) -> Addon:
    return read_weights(Path(folder) / WEIGHTS, manifest)


def read_config(path: Path) -> Manifest:
    return parse_manifest(_within(path, "add-on's description", MOST_TEXT_BYTES).read_bytes(), path)


def read_card(path: Path) -> str:
    """Empty if there is none to read, since an add-on works without it."""
    with suppress(RebairError):
        return _within(path, "card", MOST_TEXT_BYTES).read_bytes().decode(errors="replace")
    return ""


def read_metadata(path: Path) -> dict[str, str]:
    """Of any safetensors file, without reading its tensors."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise _damaged(path, error) from error


def read_weights(path: Path, manifest: Manifest) -> Addon:
    weights = _tensors(_within(path, "add-on's weights", MOST_WEIGHT_BYTES))
    # Without memory at first, since a description can ask for any amount.
    with torch.device("meta"):
        addon = Addon(manifest.addon, manifest.feature_channels)
    layers = addon.state_dict()
    if {n: w.shape for n, w in layers.items()} != {n: w.shape for n, w in weights.items()}:
        raise RebairError(f"{path} does not have the layers that its description lists.")
    laid_out = {n: torch.empty_like(layers[n], device="cpu").copy_(w) for n, w in weights.items()}
    addon.load_state_dict(laid_out, assign=True)
    if not all(weight.isfinite().all() for weight in laid_out.values()):
        raise RebairError(f"{path} is damaged: some weights are not numbers.")
    return addon


def check_fit(name: str, manifest: Manifest, backbone: Backbone) -> None:
    """Refuse a backbone of the wrong shape, and warn of one with other weights."""
    made_for, given = manifest.backbone, backbone.fingerprint()
    fits = made_for.scale == given.scale
    if manifest.split == "features":
        fits = fits and made_for.shapes == given.shapes
    if not fits:
        raise RebairError(
            f"The add-on {name} was made for {made_for.name} (x{made_for.scale}) and does not "
            f"fit {given.name} (x{given.scale}): use that backbone, or train a new add-on."
        )
    if made_for.weights != given.weights:
        message = (
            f"The add-on {name} was trained behind {made_for.name}, "
            f"and {given.name} has other weights, so it may help less."
        )
        warnings.warn(message, RebairWarning, stacklevel=3)


def _check_replaceable(path: Path) -> None:
    """Backbones and checkpoints have the same suffix."""
    with suppress(RebairError):
        status = status_of(path)
        if not (status and status.st_size) or _MANIFEST_KEY in read_metadata(path):
            return
    raise RebairError(f"{path} exists and is not an add-on in one file: choose another name.")


def _within(path: Path, kind: str, most_bytes: int) -> Path:
    if (status := status_of(path)) and not stat.S_ISREG(status.st_mode):
        raise RebairError(f"Cannot read the {kind} {path}: it is a folder or a device.")
    if status and status.st_size > most_bytes:
        raise RebairError(f"Cannot read the {kind} {path}: the limit is {most_bytes >> 20} MB.")
    return existing_file(path, kind)


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:  # A type torch lacks.
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> RebairError:
    return RebairError(f"{path} is cut short or damaged: {first_line(error)}.")
