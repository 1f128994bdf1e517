"""Serving the page to this computer alone, from a private folder."""

import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn
from fastapi import FastAPI

from rebair_sdk import RebairError, Restorer
from rebair_sdk.app.guard import Guard
from rebair_sdk.app.work import Work
from rebair_sdk.errors import first_line

_HOST, _PORTS = "127.0.0.1", range(7860, 7960)


def listen(port: int | None) -> socket.socket:
    """On loopback, at that port or else at the first free one."""
    for candidate in _PORTS if port is None else [port]:
        try:
            return socket.create_server((_HOST, candidate))
        except OSError as error:
            cause = first_line(error).partition(" (")[0]
    raise RebairError(f"Cannot listen on port {candidate} ({cause}): choose another with --port.")


def serve(
    restorer: Restorer,
    listener: socket.socket,
    keep_private: bool,
    announce: Callable[[str], None],
) -> None:
    """Until the process is told to stop. `announce` gets the address once the page is up."""
    port = listener.getsockname()[1]
    with suppress(KeyboardInterrupt), _private_folder() as folder:
        _configure_gradio(folder)
        # Only now, since Gradio reads some of its variables as it is imported.
        import gradio

        from rebair_sdk.app.page import STYLE, THEME, Page

        work = Work(restorer, folder, keep_private)

        @asynccontextmanager
        async def lifespan(_: FastAPI) -> AsyncIterator[None]:
            # Opening a browser may wait for the browser, which waits for the page.
            Thread(target=announce, args=[f"http://{_HOST}:{port}/"], daemon=True).start()
            yield
            work.stop()

        # Unlike `launch`, mounting has no share link, version check or listener of its own.
        site = gradio.mount_gradio_app(
            FastAPI(lifespan=lifespan, openapi_url=None),
            Page(work).blocks,
            "/",
            theme=THEME,
            css_paths=STYLE,
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
        )
        # An open page never closes its connection, so a stop must not wait for that.
        config = uvicorn.Config(
            Guard(site, port, folder), log_level="critical", ws="none", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([listener])


@contextmanager
def _private_folder() -> Iterator[Path]:
    """Removed on Ctrl-C, on `kill`, and when the terminal closes."""
    # Uvicorn shuts down on SIGINT and SIGTERM, and then passes them on.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with TemporaryDirectory(prefix="rebair-app-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def _configure_gradio(folder: Path) -> None:
    """Variables that were set for other Gradio programs could open this one up."""
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    os.environ.update(
        GRADIO_ANALYTICS_ENABLED="False",
        GRADIO_TEMP_DIR=str(folder),
        GRADIO_EXAMPLES_CACHE=str(folder),
    )
