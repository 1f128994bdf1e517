"""Telling whether an earlier result is the one that this run would make.

Each result carries a digest of all that went into it, in its own metadata, so no record beside it
can go stale.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch

from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.inference.saved_matchers import record_of
from rebair_sdk.io.folders import is_video
from rebair_sdk.io.saved import software_of
from rebair_sdk.registry.versions import code_digest


class Stamps:
    """`files` are the references, and any that settings name."""

    def __init__(
        self, restorer: Restorer, settings: object, files: Iterable[Path], sources: Sequence[Path]
    ) -> None:
        backbone, modules = restorer.backbone, (restorer, *restorer.matchers)
        weights = (
            safetensors.torch.save(
                {k: v.detach().clone().contiguous() for k, v in m.state_dict().items()}
            )
            for m in modules
        )
        self._recipe = _digest(
            code_digest(),
            settings,
            backbone.fingerprint().weights,
            (backbone.precision, restorer.precision, restorer.device.type, restorer.matcher_names),
            [record_of(matcher).options for matcher in restorer.matchers],
            restorer.addon and restorer.addon.config,
            [hashlib.sha256(part).digest() for part in weights],
            sorted(map(_content, files)),
        )
        self._history: dict[Path, str] = {}
        if restorer.adaptation and restorer.adaptation.carries_over:
            so_far = ""
            for source in sources:
                self._history[source] = so_far = _digest(so_far, _content(source))

    def of(self, source: Path) -> str:
        return f"rebair-sdk {_digest(self._recipe, self._history.get(source) or _content(source))}"

    def fits(self, output: Path, source: Path) -> bool:
        if is_video(source):
            from rebair_sdk.video.parts import stamp_of

            return stamp_of(output) == self.of(source)
        return software_of(output).endswith(self.of(source))


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def _content(path: Path) -> str:
    """Of a file, or a folder's files. Whatever uses one that cannot be read will say so."""
    try:
        if path.is_dir():
            return _digest([_content(file) for file in sorted(path.iterdir()) if file.is_file()])
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
