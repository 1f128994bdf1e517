"""Checkpoints and add-ons on the web, fetched once."""

import hashlib
import http.client
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
_CHUNK = 2**16


def cache_folder() -> Path:
    """Where downloaded weights are kept."""
    return Path(torch.hub.get_dir()) / "rebair"


def is_remote(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://", "hf://"))


def without_secrets(url: str) -> str:
    """For messages and saved add-ons: a query or a user name may hold an access token."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def file_in(folder: str, name: str) -> str:
    """The address of a file in a remote folder. A query stays, since it may grant access."""
    address, *query = re.split(r"(?=[?#])", folder, maxsplit=1)
    return f"{address.rstrip('/')}/{name}{''.join(query)}"


def fetch_weights(url: str) -> Weights:
    with fetched(url) as path:
        return read_weights(path)


@contextmanager
def fetched(url: str, most_bytes: float = math.inf) -> Iterator[Path]:
    """The copy in the cache, for a block that reads it. Its errors name the address instead."""
    on_hub = url.startswith("hf://")
    path = _from_hub(url, most_bytes) if on_hub else _from_site(url, most_bytes)
    try:
        yield path
    except RebairError as error:
        if not on_hub:  # A sign-in page or half a file must not stay in the cache.
            path.unlink(missing_ok=True)
        raise RebairError(str(error).replace(str(path), without_secrets(url))) from error


def _from_site(url: str, most_bytes: float) -> Path:
    shown = without_secrets(url)
    try:
        suffix = PurePosixPath(unquote(urlsplit(url).path)).suffix
        name = hashlib.sha256(url.encode()).hexdigest()[:24] + re.sub(r"[^.\w]", "", suffix)
        if not (path := cache_folder() / name).exists():
            with atomic_write(path) as temporary:
                _download(url, temporary, most_bytes)
    except (http.client.InvalidURL, ValueError):
        raise RebairError(f"Cannot download {shown}: it is not a valid URL.") from None
    return path


def _download(url: str, path: Path, most_bytes: float) -> None:
    """`torch.hub` has no timeout."""
    request = Request(url, headers={"User-Agent": "rebair-sdk"})
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            total = response.length or 0
            _check_size(url, total, most_bytes)
            with wrap_file(
                response,
                total,
                description="Downloading",
                console=Console(stderr=True),
                disable=not total,
            ) as source:
                while chunk := source.read(_CHUNK):
                    file.write(chunk)
                    _check_size(url, file.tell(), most_bytes)
    except http.client.InvalidURL:
        raise  # Its text may hold a password.
    except (OSError, http.client.HTTPException) as error:
        raise RebairError(
            f"Cannot download {without_secrets(url)} ({first_line(error)}): "
            "fetch it yourself and give its path."
        ) from error


def _check_size(url: str, size: int, most_bytes: float) -> None:
    if size > most_bytes:
        limit = f"{most_bytes / 2**20:g} MB"
        raise RebairError(f"Cannot download {without_secrets(url)}: the limit is {limit}.")


def _from_hub(url: str, most_bytes: float) -> Path:
    """The Hub's client has timeouts of its own."""
    import huggingface_hub as hub

    if (shown := without_secrets(url)) != url:
        raise RebairError(f"Give {shown} without a token or a query, and log in if it is private.")
    try:
        if hasattr(hub, "parse_hf_uri"):
            uri = hub.parse_hf_uri(url)
            kind, repo, revision, file = str(uri.type), uri.id, uri.revision, uri.path_in_repo
        else:  # Older clients parse only in their file system, which asks the server.
            old: Any = hub.HfFileSystem().resolve_path(url)
            kind, repo, revision, file = old.repo_type, old.repo_id, old.revision, old.path_in_repo
        if file:
            place: dict[str, Any] = {"repo_type": kind, "revision": revision}
            size = 0
            if most_bytes < math.inf:
                with suppress(Exception):  # Offline, the cache may still have the file.
                    size = hub.get_hf_file_metadata(hub.hf_hub_url(repo, file, **place)).size or 0
            _check_size(url, size, most_bytes)
            return Path(hub.hf_hub_download(repo, file, **place))
    except RebairError:
        raise
    except Exception as error:  # The kinds differ between versions of its HTTP client.
        cause = first_line(error).partition(". ")[0]
        raise RebairError(
            f"Cannot download {url} ({cause}): check its name, and log in if it is private."
        ) from error
    raise RebairError(
        f"{url} is not of the form hf://org/repo/file or hf://org/repo@revision/file."
    )
