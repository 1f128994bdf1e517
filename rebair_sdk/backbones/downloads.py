"""Checkpoints on the web, fetched once."""

import hashlib
import http.client
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

import torch
from rich.console import Console
from rich.progress import wrap_file

from rebair_sdk.backbones.checkpoints import read_weights
from rebair_sdk.backbones.state_dicts import Weights
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.utils.files import atomic_write

_TIMEOUT_SECONDS = 30.0
"""For a server that has gone silent. A slow download may take as long as it needs."""


def cache_folder() -> Path:
    """Where downloaded weights are kept."""
    return Path(torch.hub.get_dir()) / "rebair"


def is_remote(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://", "hf://"))


def without_secrets(url: str) -> str:
    """For messages and saved add-ons: a query or a user name may hold an access token."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def fetch_weights(url: str) -> Weights:
    if url.startswith("hf://"):
        return read_weights(_from_hub(url))
    shown = without_secrets(url)
    suffix = PurePosixPath(unquote(urlsplit(url).path)).suffix
    name = hashlib.sha256(url.encode()).hexdigest()[:24] + re.sub(r"[^.\w]", "", suffix)
    path = cache_folder() / name
    if not path.exists():
        with atomic_write(path) as temporary:
            try:
                _download(url, temporary)
            except (http.client.InvalidURL, ValueError):
                raise RebairError(f"Cannot download {shown}: it is not a valid URL.") from None
            except (OSError, http.client.HTTPException) as error:
                cause = first_line(error)
                raise RebairError(
                    f"Cannot download {shown} ({cause}): fetch it yourself and give its path."
                ) from error
    try:
        return read_weights(path)
    except RebairError as error:
        # A sign-in page or half a file must not stay in the cache.
        path.unlink()
        raise RebairError(str(error).replace(str(path), shown)) from error


def _download(url: str, path: Path) -> None:
    """`torch.hub` has no timeout."""
    request = Request(url, headers={"User-Agent": "rebair-sdk"})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        total = response.length or 0
        with wrap_file(
            response,
            total,
            description="Downloading",
            console=Console(stderr=True),
            disable=not total,
        ) as source:
            shutil.copyfileobj(source, file)


def _from_hub(url: str) -> Path:
    """The Hub's client has timeouts of its own."""
    import huggingface_hub as hub

    try:
        if hasattr(hub, "parse_hf_uri"):
            uri = hub.parse_hf_uri(url)
            kind, repo, revision, file = str(uri.type), uri.id, uri.revision, uri.path_in_repo
        else:  # Older clients parse only in their file system, which asks the server.
            old: Any = hub.HfFileSystem().resolve_path(url)
            kind, repo, revision, file = old.repo_type, old.repo_id, old.revision, old.path_in_repo
        if file:
            return Path(hub.hf_hub_download(repo, file, repo_type=kind, revision=revision))
    except Exception as error:  # The kinds differ between versions of its HTTP client.
        cause = first_line(error).partition(". ")[0]
        raise RebairError(
            f"Cannot download {url} ({cause}): check its name, and log in if it is private."
        ) from error
    raise RebairError(
        f"{url} is not of the form hf://org/repo/file or hf://org/repo@revision/file."
    )
