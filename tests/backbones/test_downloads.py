import io
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch

from helpers import run
from rebair_edsr.network import EDSR
from rebair_sdk import Offer, RebairError, hookimpl, using_plugin, wrap
from rebair_sdk.backbones import downloads


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server on loopback that answers as a plain site and as a model hub."""
    torch.save(EDSR(3, 8, 1).state_dict(), file := io.BytesIO())
    whole, fetched, finished = file.getvalue(), [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404 if "gone" in self.path else 200)
            self.send_header("Content-Length", str(len(whole)))
            self.send_header("ETag", '"abc"')
            self.send_header("X-Repo-Commit", "1" * 40)
            self.end_headers()

        def do_GET(self):
            if "silent" in self.path:
                finished.wait(20)
                return
            if self.path.startswith("/api/"):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"id": "org/repo"}')
                return
            fetched.append(self.path)
            self.do_HEAD()
            self.wfile.write(whole[:999] if "cut" in self.path else whole)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "TORCH_HOME": tmp_path,
            "HF_HOME": tmp_path,
            "HF_ENDPOINT": url,
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield SimpleNamespace(url=url, fetched=fetched)
        finished.set()
        server.shutdown()


def test_a_url_is_downloaded_once_with_a_progress_bar(site, capsys):
    for _ in range(2):
        backbone = wrap(f"{site.url}/model.pth?token=secret").backbone
        assert (backbone.scale, backbone.name) == (3, "model.pth")
    assert len(site.fetched) == 1
    assert re.search(r"Downloading .* ([\d.]+)/\1 kB", capsys.readouterr().err)


def test_files_of_one_name_at_two_urls_are_kept_apart(site):
    wrap(f"{site.url}/a/model.pth"), wrap(f"{site.url}/b/model.pth")
    assert len(site.fetched) == 2


def test_a_name_may_stand_for_a_url(site):
    offers = hookimpl(lambda: [Offer("mine", "", lambda: f"{site.url}/model.pth")])
    with using_plugin(SimpleNamespace(rebair_backbones=offers), "names"):
        assert wrap("mine").backbone.scale == 3


@pytest.mark.parametrize(("name", "cause"), [("gone.pth", "404"), ("cut.pth", "cut short")])
def test_a_failed_download_is_explained_and_not_kept(site, tmp_path, name, cause):
    with pytest.raises(RebairError, match=f"{site.url}/{name}.*{cause}") as refusal:
        wrap(f"{site.url}/{name}?token=secret")
    assert "secret" not in str(refusal.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_silent_server_is_given_up(site, monkeypatch):
    monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(RebairError, match=r"silent\.pth \(timed out\)"):
        wrap(f"{site.url}/silent.pth")


HUB_PATHS = {
    "hf://org/repo@refs/pr/3/a.pth": "/org/repo/resolve/refs%2Fpr%2F3/a.pth",
    "hf://org/other@my%2Fbranch/b.pth": "/org/other/resolve/my%2Fbranch/b.pth",
    "hf://datasets/org/repo/c.pth": "/datasets/org/repo/resolve/main/c.pth",
    "hf://spaces/org/repo@v2/sub/d.pth": "/spaces/org/repo/resolve/v2/sub/d.pth",
}
FETCH = """
import sys, huggingface_hub as hub
from types import SimpleNamespace
from rebair_sdk.backbones.downloads import fetch_weights
if sys.argv[1] == "older":
    names = {name: getattr(hub, name) for name in ("HfFileSystem", "hf_hub_download")}
    sys.modules["huggingface_hub"] = SimpleNamespace(**names)
for url in sys.argv[2:]:
    fetch_weights(url)
"""


@pytest.mark.parametrize("client", ["present", "older"])
def test_hub_addresses_are_read_as_the_hub_reads_them(site, client):
    run(sys.executable, "-c", FETCH, client, *HUB_PATHS)
    assert [path for path in site.fetched if ".pth" in path] == list(HUB_PATHS.values())


HUB = """
from rebair_sdk import RebairError, wrap
for url in ["hf://org/repo/sub/model.pth"] * 2 + ["hf://org/repo@v2/gone.pth", "hf://org/model.pth"]:
    try:
        print(wrap(url).backbone.scale)
    except RebairError as error:
        print(error)
"""


def test_a_hub_file_is_downloaded_once(site):
    first, second, missing, malformed = run(sys.executable, "-c", HUB).splitlines()
    assert (first, second) == ("3", "3")
    assert [path for path in site.fetched if "model" in path] == [
        "/org/repo/resolve/main/sub/model.pth"
    ]
    assert missing.startswith("Cannot download hf://org/repo@v2/gone.pth")
    assert "not of the form" in malformed
