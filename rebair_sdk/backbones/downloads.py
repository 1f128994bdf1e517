"""Checkpoints on the web, fetched once."""

import hashlib
import http.client
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import torch

from rebair_sdk.backbones.checkpoints import Weights, read_weights
from rebair_sdk.errors import RebairError, first_line
from rebair_sdk.files import atomic_write

_HUB_FILE = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)")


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
                torch.hub.download_url_to_file(url, str(temporary))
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


def _from_hub(url: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = _HUB_FILE.fullmatch(url)
    if not parts:
        raise RebairError(
            f"{url} is not of the form hf://org/repo/file or hf://org/repo@revision/file."
        )
    try:
        return Path(hf_hub_download(parts["repo"], parts["file"], revision=parts["revision"]))
    except Exception as error:  # The kinds differ between versions of its HTTP client.
        cause = first_line(error).partition(". ")[0]
        raise RebairError(
            f"Cannot download {url} ({cause}): check its name, and log in if it is private."
        ) from error
