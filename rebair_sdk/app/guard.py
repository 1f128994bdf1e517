"""Letting through only what our own page asks for.

Gradio is made for public demos: it answers any site, and fetches any URL given as a file.
"""

import json
import re
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FILE, _EVENT = "/gradio_api/file=", "/gradio_api/queue/join"
_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+)"
    r"|/gradio_api/(info|app_id|upload|upload_progress|component_server/?|queue/(join|data)"
    r"|heartbeat/\w+|file=.+)"
)
MOST_MEGABYTES = 1000
"""In one upload. Gradio's own limit is not used, since its message reads file names as HTML."""
_MOST_EVENT_BYTES = 10**6
# The browser then loads nothing from elsewhere, and no other site can frame the page.
_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "frame-ancestors 'none'; form-action 'self'"
)


class Guard:
    def __init__(self, site: ASGIApp, port: int, folder: Path) -> None:
        self._site, self._folder = site, folder
        ports = [f":{port}", ""] if port == 80 else [f":{port}"]
        self._hosts = {name + ending for name in ("127.0.0.1", "localhost") for ending in ports}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._site(scope, receive, send)
        path, read = scope["path"], list[Message]()
        refusal = self._refusal(path, Headers(scope=scope))
        if not refusal and path == _EVENT:
            body = await Request(scope, receive).body()
            read.append({"type": "http.request", "body": body})
            refusal = None if self._names_only_own_files(body) else "Only uploaded files are read."

        async def receive_again() -> Message:
            return read.pop() if read else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        answer = PlainTextResponse(refusal, 403) if refusal else self._site
        return await answer(scope, receive_again, send_with_policy)

    def _refusal(self, path: str, headers: Headers) -> str | None:
        host, length = headers.get("host"), int(headers.get("content-length", 0))
        if host not in self._hosts or any(name.startswith("x-forwarded") for name in headers):
            return "Open the address that `rebair app` printed."
        is_link = path == "/" and headers.get("sec-fetch-dest") == "document"
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if headers.get("origin", f"http://{host}") != f"http://{host}" or not (is_own or is_link):
            return "Other sites cannot use this app."
        if not _ROUTES.fullmatch(path) or (
            path.startswith(_FILE) and not self._owns(path.removeprefix(_FILE))
        ):
            return "This app serves only its own page and results."
        if "transfer-encoding" in headers or (path == _EVENT and length > _MOST_EVENT_BYTES):
            return "The request is too long."
        if length > MOST_MEGABYTES * 10**6:
            return f"At most {MOST_MEGABYTES} MB can be added at once."
        return None

    def _names_only_own_files(self, body: bytes) -> bool:
        paths = []

        def note(entry: dict[str, Any]) -> None:
            if "path" in entry:
                paths.append(entry["path"])

        try:
            json.loads(body, object_hook=note)
        except (ValueError, RecursionError):
            return False
        return all(map(self._owns, paths))

    def _owns(self, path: object) -> bool:
        # By its text alone: on Windows, even looking at a path can reach another computer.
        if not isinstance(path, str):
            return False
        return Path(path).is_relative_to(self._folder) and ".." not in Path(path).parts
