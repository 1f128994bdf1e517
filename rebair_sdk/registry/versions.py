"""Which code is running. A version number stays the same between releases, while the code moves."""

import hashlib
import inspect
from pathlib import Path

from rebair_sdk import registry


def code_digest() -> str:
    """Of the source of this package and of every plugin, wherever they are installed."""
    files = list(Path(__file__).parents[1].rglob("*.py"))
    for _, plugin in registry.manager().list_name_plugin():
        if name := getattr(inspect.getmodule(plugin), "__file__", None):
            file = Path(name)
            files += file.parent.rglob("*.py") if file.stem == "__init__" else [file]
    digests = {hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()}
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
