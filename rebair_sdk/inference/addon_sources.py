"""From whatever the user calls a saved add-on to its contents."""

from contextlib import suppress

from rebair_sdk.backbones.downloads import fetched, file_in, is_remote, without_secrets
from rebair_sdk.errors import RebairError
from rebair_sdk.inference import addon_files as files
from rebair_sdk.inference.addon_files import SavedAddon
from rebair_sdk.utils.files import PathLike, as_path


def name_of(source: PathLike) -> str:
    """For messages and reports."""
    return without_secrets(str(source)) if is_remote(source) else str(as_path(source))


def read_saved(source: PathLike, with_card: bool = False) -> SavedAddon:
    """A folder or a file, here or at an address. A folder's card is fetched only `with_card`."""
    if not is_remote(source):
        path = as_path(source)
        is_file = path.is_file() or files.names_one_file(path)
        return files.read_file(path) if is_file else files.read_folder(path)
    url = str(source)
    if not _is_folder(url):
        with fetched(url, files.MOST_WEIGHT_BYTES) as path:
            return files.read_file(path)
    # Nested, so that neither stays in the cache if they do not belong together.
    with fetched(file_in(url, files.CONFIG), files.MOST_TEXT_BYTES) as config:
        manifest = files.read_config(config)
        with fetched(file_in(url, files.WEIGHTS), files.MOST_WEIGHT_BYTES) as weights:
            saved = SavedAddon(manifest, files.read_weights(weights, manifest))
    if with_card:
        with (
            suppress(RebairError),
            fetched(file_in(url, files.CARD), files.MOST_TEXT_BYTES) as card,
        ):
            return saved._replace(card=files.read_card(card))
    return saved


def _is_folder(url: str) -> bool:
    """A download link often has no suffix, so on a plain site only a slash marks a folder."""
    shown = without_secrets(url)
    return not shown.lower().endswith(files.SUFFIX) if url.startswith("hf://") else shown[-1] == "/"
