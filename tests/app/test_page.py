"""`rebair app` as a user meets it: a process of its own, and a real browser."""

import io
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image, ImageCms
from playwright.sync_api import expect, sync_playwright

from helpers import save_image, stereo_pair
from rebair_sdk import wrap
from rebair_sdk.io import Picture, read_picture, write_picture
from skips import NO_CHROMIUM

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BACKBONE, PATIENCE = "tiny-edsr-x4", 120_000
OFFLINE_APP = f"""
import os, sys

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("the app reached for the network:", arguments, flush=True)
        os._exit(3)

sys.addaudithook(refuse_network)
from rebair_sdk.app import guard
from rebair_sdk.cli import main
guard.MOST_MEGABYTES = 5
main(["app", "--port", "0", "--backbone", "{BACKBONE}", "--device", "cpu", "--precision", "fp32"])
"""
# The mask's editor redraws all the time, which without a GPU takes a whole core.
FEWER_FRAMES = """
window.requestAnimationFrame = draw => setTimeout(() => draw(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout;
"""


@pytest.fixture
def app(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    variables = {
        "TMPDIR": str(temporary),
        "GRADIO_SERVER_NAME": "0.0.0.0",
        "GRADIO_SHARE": "True",
        "GRADIO_ANALYTICS_ENABLED": "True",
        "GRADIO_ALLOWED_PATHS": str(tmp_path),
        "GRADIO_TEMP_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", OFFLINE_APP]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process
        process.kill()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 800, "height": 900}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        page.add_init_script(FEWER_FRAMES)
        yield page
        browser.close()


@pytest.mark.skipif(not CHROMIUM, reason=NO_CHROMIUM)
def test_from_upload_to_download(app, page, tmp_path):
    small, _, view = stereo_pair()
    photo, reference = tmp_path / "old.png", save_image(view, tmp_path / "_sharp_ [a](b).png")
    write_picture(Picture(small * 0.99, storage=np.uint16, icc_profile=PROFILE), photo)
    (bad := tmp_path / "notes.jpg").write_text("not a picture")
    (huge := tmp_path / "huge.tif").write_bytes(bytes(6 * 10**6))
    expected = wrap(BACKBONE, device="cpu", precision="fp32").restore(photo, [reference], 3)

    assert app.stdout.readline() == f"Backbone: {BACKBONE}\n"
    address, requests = re.search(r"http://\S+", app.stdout.readline())[0], []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    message = page.locator("#message textarea")
    expect(page.get_by_text("A result is not evidence")).to_be_visible()
    expect(page.locator("#backbone textarea")).to_have_value(f"Backbone: {BACKBONE}")

    def upload(where, file):
        page.locator(f"#{where} input[type=file]").set_input_files(file)

    def restored(sign):
        page.get_by_role("button", name="Restore", exact=True).click()
        expect(message).to_have_value(re.compile(sign))
        with page.expect_download() as download:
            page.get_by_text("Download the full file").click()
        assert download.value.suggested_filename == "old-restored.png"
        return read_picture(download.value.path())

    upload("references", huge)
    expect(page.get_by_text("At most 5 MB can be added at once.")).to_be_visible()
    page.locator("#references").get_by_label("Clear").click()
    upload("photo", bad)
    expect(message).to_have_value(re.compile(r"^[^/\n]*notes\.jpg[^/\n]*\.$"))
    page.locator("#photo").get_by_label("Clear").click()
    upload("photo", photo)
    expect(message).to_have_value("old.png has 52x40 pixels.")
    upload("references", reference)
    expect(page.locator("#references .file-preview")).to_be_visible()
    page.get_by_label("x3").check()

    whole = restored(rf"156x120\.\n{re.escape(reference.name)}: added detail")
    assert (whole.storage, whole.icc_profile) == (np.uint16, PROFILE)
    assert (whole.colour - expected.image.clamp(0, 1)).abs().max() < 1e-3
    expect(page.locator("#slider img")).to_have_count(2)
    page.get_by_role("tab", name="100%").click()
    crop = page.locator(".crop img").last.get_attribute("src")
    shown = io.BytesIO(page.request.get(crop).body())
    assert np.abs(np.asarray(Image.open(shown), int) - expected.to_pil()).max() <= 1
    page.get_by_role("tab", name="Sources").click()
    expect(page.locator(".map img")).to_have_count(2)

    page.get_by_role("tab", name="Mask").click()
    canvas = page.locator("#mask canvas").first
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x - 60, y)
    page.mouse.down()
    page.mouse.move(x + 60, y, steps=2)
    page.mouse.up()
    masked = restored("kept out of what you painted")
    before, after = ((p.colour - expected.backbone_image)[0].abs() for p in (whole, masked))
    assert after[:, 58:62, 68:88].mean() < before[:, 58:62, 68:88].mean() / 10
    assert after[:, :30].mean() > before[:, :30].mean() / 2

    assert all(url.removeprefix("blob:").startswith((address, "data:")) for url in requests)
    assert page.request.get(f"{address}gradio_api/file={photo}").status == 403
    assert page.request.get(address, headers={"Origin": "null"}).status == 403
    assert {link.laddr.ip for link in psutil.Process(app.pid).net_connections()} == {"127.0.0.1"}
    (folder,) = (tmp_path / "temporary").glob("rebair-app-*")
    assert folder.stat().st_mode & 0o077 == 0
    assert len(list(folder.glob("*/old-restored.png"))) == 1
    app.terminate()
    assert app.wait(PATIENCE / 1000) == 0
    assert not folder.exists()
