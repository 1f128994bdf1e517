import json
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from helpers import PaddedNet, Shift, awaken, run, small_addon
from rebair_sdk import Offer, RebairError, RebairWarning, hookimpl, load_matcher, using_plugin, wrap
from rebair_sdk.cli.share import share
from rebair_sdk.cli.train import _addon_of_run
from rebair_sdk.inference import addon_files
from rebair_sdk.inference.addon_sources import read_saved
from rebair_sdk.testing import photo

TRAINED = Path(__file__).parents[1] / "stored/3/pixels"


@pytest.fixture
def loads():
    """The options that the matcher `shift` was loaded with, each time."""
    calls = []
    offer = Offer("shift", "", lambda **options: calls.append(options) or Shift())
    plugin = ModuleType("shifty")
    plugin.rebair_matchers = hookimpl(lambda: [offer])
    with using_plugin(plugin, "shifty"):
        yield calls


@pytest.fixture
def model():
    return PaddedNet()


@pytest.fixture
def restorer(model, loads):
    matcher = load_matcher("shift", mode="other")
    return awaken(wrap(model, addon=small_addon("pixels"), split="last", matchers=[matcher]))


@pytest.fixture
def folder(restorer, tmp_path):
    restorer.save_addon(tmp_path / "site/addon")
    restorer.save_addon(tmp_path / "site/one.safetensors")
    return tmp_path / "site/addon"


@pytest.fixture
def site(folder, tmp_path, monkeypatch):
    """Serves the folder's parent on loopback, as a plain site and as a model hub."""
    fetched = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            if self.command == "GET":
                fetched.append(path)
            path = path.replace("/org/whole/resolve/main", "/addon")
            return super().translate_path(path.replace("/org/repo/resolve/v2", ""))

        def send_header(self, key, value):
            if not (key == "Content-Length" and "unsized" in self.path):
                super().send_header(key, value)

        def end_headers(self):
            self.send_header("ETag", f'"{Path(self.path).stem}"')
            self.send_header("X-Repo-Commit", "1" * 40)
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, cache = f"http://127.0.0.1:{server.server_port}", str(tmp_path / "cache")
        settings = {"TORCH_HOME": cache, "HF_HOME": cache, "HF_ENDPOINT": url, "no_proxy": "*"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield SimpleNamespace(url=url, fetched=fetched)
        server.shutdown()


def output_of(restorer):
    return restorer(photo(12, 12), [photo(30, 30)])


def edit(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_one_file_holds_the_addon_its_options_and_its_card(model, restorer, loads, tmp_path):
    notes = {"Data": f"{Path.home()}/photos, /srv/ann/more and C:\\Users\\ann", "Steps": "1/2"}
    restorer.save_addon(path := tmp_path / "a.safetensors", notes | {"See": "https://a.test/b"})
    assert list(tmp_path.iterdir()) == [path]
    assert torch.equal(output_of(wrap(model, addon=path)), output_of(restorer))
    assert loads[-1] == {"mode": "other"}
    card = read_saved(path).card
    assert "Data: [local path], [local path] and [local path]\n" in card
    for row in ("shift with mode='other'", "shifty (in no package)", "1/2", "https://a.test/b"):
        assert row in card


def test_the_card_names_each_plugins_distribution_and_version(tmp_path):
    wrap("tiny-edsr-x2", addon=small_addon("pixels"), matchers="coarse").save_addon(tmp_path)
    origin = f"(rebair-sdk {version('rebair-sdk')})"
    assert f"Plugins: edsr {origin}, flow {origin}\n" in (tmp_path / "README.md").read_text()


def test_one_file_replaces_only_its_like(model, restorer, folder):
    restorer.save_addon(folder.parent / "one.safetensors")
    before = (weights := folder / "addon.safetensors").read_bytes()
    with pytest.raises(RebairError, match="is not an add-on in one file"):
        restorer.save_addon(weights)
    assert weights.read_bytes() == before
    with pytest.raises(RebairError, match="give its folder"):
        wrap(model, addon=weights)


@pytest.mark.parametrize(("name", "files"), [("one.safetensors", 1), ("addon/", 2)])
def test_a_url_is_fetched_once_and_its_secret_is_not_shown(model, restorer, site, name, files):
    for _ in range(2):
        loaded = wrap(model, addon=f"{site.url}/{name}?token=secret")
    assert torch.equal(output_of(loaded), output_of(restorer))
    assert [path.endswith("?token=secret") for path in site.fetched] == [True] * files
    assert loaded.addon_name == f"{site.url}/{name}"
    with pytest.raises(RebairError, match=f"{site.url}/{name} was made for"):
        wrap(torch.nn.Identity(), addon=f"{site.url}/{name}?token=secret")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.safetensors?", "404"),
        ("addon/README.md?", "README.md is cut short or damaged"),
        ("one.safetensors?", "the limit is"),
        ("one.safetensors?unsized&", "the limit is"),
        ("addon/?", "addon.safetensors: the limit is"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(
    model, site, tmp_path, monkeypatch, name, message
):
    monkeypatch.setattr(addon_files, "MOST_WEIGHT_BYTES", 5000)
    with pytest.raises(RebairError, match=f"{site.url}.*{message}") as refusal:
        wrap(model, addon=f"{site.url}/{name}token=secret")
    assert "secret" not in str(refusal.value)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_commands_take_a_url_and_show_no_secret(site, folder, scenes, rebair):
    wrap("tiny-edsr-x2", addon=small_addon("pixels"), matchers=["shift"]).save_addon(folder)
    assert rebair("share", folder, "-o", folder.parent / "x2.safetensors")[0] == 0
    url = f"{site.url}/x2.safetensors"
    status, output, errors = rebair("eval", scenes, "--json", "--addon", f"{url}?token=secret")
    assert (status, json.loads(output)["addon"]) == (0, url)
    assert "secret" not in output + errors


HUB = """
import sys
from rebair_sdk import RebairError
from rebair_sdk.inference import addon_files, addon_sources
for url in sys.argv[1:]:
    if "large" in url:
        addon_files.MOST_WEIGHT_BYTES = 5000
    try:
        print(addon_sources.read_saved(url).manifest.matchers[0])
    except RebairError as error:
        print(error)
"""


def test_the_hub_gives_a_file_a_folder_or_a_repo(site, folder):
    shutil.copy(folder.parent / "one.safetensors", folder.parent / "large.safetensors")
    names = ["repo@v2/one.safetensors", "repo@v2/addon", "whole", "whole?token=secret"]
    urls = [f"hf://org/{name}" for name in (*names, "repo@v2/large.safetensors")]
    *found, with_token, large = run(sys.executable, "-c", HUB, *urls).splitlines()
    assert found == ["shift"] * 3
    assert with_token.startswith("Give hf://org/whole/config.json without a token")
    assert "the limit is" in large
    assert not [path for path in site.fetched if "large" in path]


@pytest.mark.parametrize(
    "option",
    [
        {"weights": "word"},
        {"name": "word"},
        {"file": "/private/file"},
        {"file": "model.pth"},
        {"file": "here"},
        {"from": "hub:model"},
        {"width": 10**9},
    ],
)
def test_a_strangers_option_names_no_file_address_or_huge_size(
    model, folder, loads, option, monkeypatch
):
    monkeypatch.chdir(folder)
    Path("here").touch()
    edit(folder, matcher_records=[{"options": {"mode": "other", **option}, "weights": ""}])
    with pytest.warns(RebairWarning) as caught:
        wrap(model, addon=folder)
    assert f"sets {next(iter(option))} of the matcher shift" in str(caught[0].message)
    assert loads[-1] == {"mode": "other"}


def test_an_oversized_description_is_refused(model, folder, tmp_path):
    edit(folder, layer="x" * 2**20)
    text = (folder / "config.json").read_text()
    save_file({"a": torch.zeros(1)}, tmp_path / "a.safetensors", {"rebair_addon": text})
    for source in (folder, tmp_path / "a.safetensors"):
        with pytest.raises(RebairError, match="1 MB"):
            wrap(model, addon=source)


def test_a_missing_plugin_is_named_with_what_to_install(model, folder):
    plugin = {"name": "far", "distribution": "rebair-far", "version": "1.2", "matcher": "wide"}
    edit(folder, matchers=["wide"], plugins=[plugin, plugin | {"matcher": None}])
    with pytest.raises(RebairError, match=r'matcher wide .*pip install "rebair-far>=1\.2"'):
        wrap(model, addon=folder)
    with pytest.raises(RebairError, match=r'far-x2.*pip install "rebair-far>=1\.2"'):
        wrap("far-x2", addon=folder, matchers=[Shift()])
    assert wrap(model, addon=folder, matchers=[Shift()]).addon
    for distribution in ("--index-url=x", "x; ls", "x.zip", "x\n"):
        edit(folder, plugins=[plugin | {"distribution": distribution}])
        with pytest.raises(RebairError, match="does not describe an add-on"):
            wrap(model, addon=folder)


@pytest.mark.parametrize("name", ["a.safetensors", "shared"])
def test_share_leaves_out_the_resume_state_and_keeps_the_notes(name, tmp_path, capsys):
    share(str(TRAINED), output := tmp_path / name)
    found, due = read_saved(output), read_saved(TRAINED)
    torch.testing.assert_close(found.addon.state_dict(), due.addon.state_dict(), atol=0, rtol=0)
    assert not list(tmp_path.rglob("training*"))
    for text in (found.card, capsys.readouterr().out):
        assert "Steps: 3 of 3" in text
        assert "(rebair-sdk " in text
    with pytest.raises(RebairError, match="pass --overwrite"):
        share(str(TRAINED), output)
    share(str(TRAINED), output, overwrite=True)
    with pytest.raises(RebairError, match="is an input"):
        share(str(output), output, overwrite=True)


def test_share_keeps_an_authors_words_and_never_writes_into_a_run(tmp_path):
    trained = shutil.copytree(TRAINED, tmp_path / "run")
    (trained / "README.md").write_text("By [me](https://a.test/me), from `/home/ann/photos`.\n")
    share(str(trained), tmp_path / "a.safetensors")
    card = read_saved(tmp_path / "a.safetensors").card
    assert card.startswith("By [me](https://a.test/me), from `[local path]`.\n")
    assert "Plugins: " in card
    with pytest.raises(RebairError, match="holds a training run"):
        share(str(tmp_path / "a.safetensors"), trained, overwrite=True)


def test_train_finds_a_run_without_reading_its_tensors(folder, tmp_path, monkeypatch):
    monkeypatch.delattr("safetensors.torch.load")
    assert _addon_of_run(TRAINED) == str(TRAINED)
    assert _addon_of_run(tmp_path / "new") is None
    with pytest.raises(RebairError, match="no run to resume"):
        _addon_of_run(folder)
