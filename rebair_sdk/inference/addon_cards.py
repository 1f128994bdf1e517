"""The model card of a saved add-on."""

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rebair_sdk.inference.addon_manifest import Manifest
from rebair_sdk.refiner.addon import Addon

_SEAL = re.compile(r"\n<!-- Once edited, this card is never rewritten: \w+ -->\n")
_ROW = re.compile(r"^    (.+?): (.*)$", re.M)
# Not the slashes of an address, of a fraction or of an HTML tag.
_ABSOLUTE_PATH = re.compile(
    r"(?<![^\s\"'`(\[=,])(?:file://|~[\w.-]*|[A-Za-z]:|\\)?[/\\][^\s\"'`)\],]+"
)


def new_card(manifest: Manifest, addon: Addon, notes: Mapping[str, str]) -> str:
    return _sealed(
        "# A rebair-sdk add-on\n\nIt adds detail from reference photos to a frozen backbone, "
        "whose weights it lacks.\nLoad it with `wrap(backbone, addon=...)`, by its path or its "
        f"address.\n\n{_block({**_facts(manifest, addon), **notes})}"
    )


def is_edited(card: str) -> bool:
    return card != _sealed(_SEAL.sub("", card))


def shared_card(card: str, manifest: Manifest, addon: Addon) -> str:
    """`card` without local paths, and with all that the add-on needs. Its author's words stay."""
    facts, rows = _facts(manifest, addon), dict(_ROW.findall(card))
    if card and is_edited(card):
        lacking = {key: value for key, value in facts.items() if rows.get(key) != value}
        return _without_paths(card + (f"\n## Details\n\n{_block(lacking)}" if lacking else ""))
    notes = {key: _without_paths(value) for key, value in rows.items() if key not in facts}
    return new_card(manifest, addon, notes)


def _facts(manifest: Manifest, addon: Addon) -> dict[str, str]:
    options = {
        f"{name} with {', '.join(f'{key}={value!r}' for key, value in record.options.items())}": 0
        for name, record in zip(manifest.matchers, manifest.matcher_records, strict=False)
        if record and record.options
    }
    plugins = {plugin.name: f"{plugin.name} ({plugin.origin})" for plugin in manifest.plugins}
    return {
        "Backbone": f"{manifest.backbone.name} (x{manifest.backbone.scale})",
        "Split": manifest.split,
        "Matchers": ", ".join(filter(None, manifest.matchers)),
        "Matcher options": "; ".join(options) or "none",
        "Plugins": ", ".join(plugins.values()) or "none",
        "Parameters": f"{sum(weight.numel() for weight in addon.parameters()):,}",
    }


def _block(rows: Mapping[str, str]) -> str:
    """Indented, so that a file's name stays text whatever it contains."""
    return "".join(f"    {' '.join(f'{key}: {value}'.split())}\n" for key, value in rows.items())


def _sealed(card: str) -> str:
    checksum = zlib.crc32(card.encode(errors="replace"))
    return f"{card}\n<!-- Once edited, this card is never rewritten: {checksum:08x} -->\n"


def _without_paths(text: str) -> str:
    # First the home folder, whose name may have a space.
    with suppress(RuntimeError):
        if (home := Path.home()).name:
            text = re.sub(rf"(?<![\w.]){re.escape(str(home))}(?![\w-])", "~", text)
    return _ABSOLUTE_PATH.sub("[local path]", text)
