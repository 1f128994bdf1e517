"""No request here leaves the process: the site behind the guard is an echo."""

import asyncio
import json
from pathlib import Path

import pytest
from starlette.requests import Request
from starlette.responses import Response

from rebair_sdk.app.guard import Guard

FOLDER, HOST = Path("/private/app"), "127.0.0.1:7860"
EVENT = "/gradio_api/queue/join"


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


def ask(path, body=b"", **headers):
    headers = {"host": HOST, "content_length": str(len(body)), **headers}
    pairs = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": path, "headers": pairs}
    asyncio.run(Guard(echo, 7860, FOLDER)(scope, receive, send))
    return sent[0]["status"], sent[1]["body"]


def event(path):
    return json.dumps({"data": [4, [{"path": str(path)}]]}).encode()


def test_the_page_itself_gets_through():
    body = event(FOLDER / "a/photo.png")
    assert ask(EVENT, body, origin=f"http://{HOST}", sec_fetch_site="same-origin") == (200, body)
    assert ask(f"/gradio_api/file={FOLDER}/a/photo.png", host="localhost:7860")[0] == 200
    assert ask("/", sec_fetch_site="cross-site", sec_fetch_dest="document")[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.invalid:7860"},
        {"x_forwarded_host": "other.invalid"},
        {"origin": "http://other.invalid"},
        {"origin": "http://127.0.0.1:7861"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site", "sec_fetch_dest": "iframe"},
        {"sec_fetch_site": "same-site"},
    ],
)
@pytest.mark.parametrize("path", ["/", "/gradio_api/upload"])
def test_other_sites_are_refused(path, headers):
    assert ask(path, **headers)[0] == 403


@pytest.mark.parametrize(
    "path", ["http://other.invalid/a.png", "a.png", f"{FOLDER}/../a.png", f"{FOLDER}2/a.png"]
)
def test_files_from_elsewhere_are_neither_served_nor_read(path):
    assert ask(f"/gradio_api/file={path}")[0] == 403
    assert ask(EVENT, event(path)) == (403, b"Only uploaded files are read.")


@pytest.mark.parametrize("route", ["call/a", "run/a", "proxy=a", "file/a", "process_recording"])
def test_routes_that_the_page_does_not_use_are_closed(route):
    assert ask(f"/gradio_api/{route}")[0] == 403


def test_a_broken_or_endless_event_is_refused():
    assert ask(EVENT, b"{")[0] == 403
    assert ask(EVENT, content_length=str(2**30)) == (403, b"The request is too long.")
    assert ask("/gradio_api/upload", transfer_encoding="chunked")[0] == 403
