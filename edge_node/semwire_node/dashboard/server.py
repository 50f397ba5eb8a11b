"""The dashboard's routes."""

import asyncio
import json
import logging
import math
import secrets
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, Finish, RequestHandler, StaticFileHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

import semwire
from semwire.client.link import Link
from semwire.client.subscription import Changes
from semwire.errors import InputError, SemwireError
from semwire.wire.keys import Key
from semwire_node.dashboard import queries
from semwire_node.dashboard.access import Access
from semwire_node.dashboard.feed import Feed
from semwire_node.worker.gate import is_loopback

_STATIC = Path(__file__).parent / "static"


class _Guarded(RequestHandler):
    def prepare(self) -> None:
        self.settings["access"].check(self)


class _Static(_Guarded, StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")
        if path.endswith(".js"):  # Windows machines map this suffix as they please
            self.set_header("Content-Type", "text/javascript; charset=utf-8")


class _Api(_Guarded):
    async def get(self, name: str) -> None:
        text = self.get_query_argument
        self.set_header("Cache-Control", "no-store")
        if name == "status":
            self._json(await self._ask(queries.status, 1.5, "quick"))
        elif name == "runs":
            self._json(await self._ask(lambda worker: worker.runs(), 5, "quick"))
        elif name == "image":
            run = text("run", strip=False)
            field = text("field", strip=False)
            span = (self._number("low"), self._number("high")) if text("low", None) else None
            png, span = await self._ask(lambda worker: queries.image_png(worker, run, field, span))
            self.set_header("Content-Type", "image/png")
            self.set_header("X-Span", json.dumps(span))
            self.write(png)
        elif name == "picture":
            run = text("run", strip=False)
            field = text("field", strip=False)
            lines = [int(self._number(key)) for key in ("start", "stop", "step")]
            self.write(await self._ask(lambda worker: queries.lines_jpeg(worker, run, field, *lines)))
            self.set_header("Content-Type", "image/jpeg")
        elif name == "spectrum":
            run = text("run", strip=False)
            phase = int(self._number("phase"))
            at = (
                (text("field", strip=False), int(self._number("y")), int(self._number("x")))
                if text("field", None)
                else None
            )
            self._json(await self._ask(lambda worker: queries.spectrum(worker, run, phase, at)))
        elif name == "report":
            run = text("run", strip=False)
            self.write(await self._ask(lambda worker: queries.report_zip(worker, run)))
            self.set_header("Content-Type", "application/zip")
        else:
            self.send_error(404)

    async def post(self, name: str) -> None:
        try:
            body = json.loads(self.request.body)
            run = body["run"]
            phase = body["phase"]
            value = body.get("value")
        except ValueError, TypeError, KeyError:
            raise self._refuse(400, "the body must be JSON with run and phase") from None
        self._json(await self._ask(lambda worker: queries.edit(worker, run, name, phase, value), 5))

    def _number(self, name: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(self.get_query_argument(name))):
                return value
        raise self._refuse(400, f"{name} must be a number")

    async def _ask(self, query: Callable[[semwire.Worker], Any], timeout_s: float = 60, pool: str = "slow") -> Any:
        try:
            return await asyncio.wrap_future(
                self.settings[pool].submit(self.settings["connections"].call, query, timeout_s)
            )
        except SemwireError as error:
            raise self._refuse(400 if isinstance(error, InputError) else 503, error.message) from None

    def _refuse(self, status: int, message: str) -> Finish:
        self.set_status(status)
        self._json({"error": message})
        return Finish()

    def _json(self, value: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value, default=vars))


class _Changes(_Guarded, WebSocketHandler):
    _feed: Feed | None = None

    def open(self, *args: str, **kwargs: str) -> None:
        loop = asyncio.get_running_loop()
        run = self.get_query_argument("run", strip=False)
        connections: queries.Connections = self.settings["connections"]
        self.set_nodelay(True)

        def follow() -> Changes:
            link = Link(connections.endpoint, Key.read(connections.key) if connections.key else None)
            return Changes(link, run, None, True, math.inf)

        def send(message: bytes | str) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(self._send, message)

        self._feed = Feed(follow, send)

    def _send(self, message: bytes | str) -> None:
        with suppress(WebSocketClosedError):
            self.write_message(message, binary=isinstance(message, bytes)).add_done_callback(
                lambda sent: sent.exception()
            )

    def on_message(self, message: str | bytes) -> None:
        if self._feed:
            self._feed.drawn()

    def on_close(self) -> None:
        if self._feed:
            self._feed.close()


@contextmanager
def dashboard(
    endpoint: str, key: Path | None = None, host: str = "127.0.0.1", port: int = 0, tls: tuple[Path, Path] | None = None
) -> Iterator[str]:
    """Serve the page from a thread of its own, and give its address. `tls` is a certificate and its key."""
    if not is_loopback(host) and not tls:
        raise InputError(
            "bad_endpoint", f"{host} is not loopback, so the page needs TLS; give --certificate and --private-key"
        )
    Link(endpoint, Key.read(key) if key else None).close()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if tls else None
    if context and tls:
        context.load_cert_chain(*tls)
    access = Access(secrets.token_urlsafe(24) if tls else None)
    sockets = bind_sockets(port, host)
    pools = {"quick": ThreadPoolExecutor(2), "slow": ThreadPoolExecutor(3)}
    routes: list[Any] = [
        (r"/api/changes", _Changes),
        (r"/api/(\w+)", _Api),
        (r"/(plotly\.min\.js)", _Static, {"path": str(files("plotly") / "package_data")}),
        (r"/(.*)", _Static, {"path": _STATIC, "default_filename": "index.html"}),
    ]
    logging.getLogger("tornado.access").disabled = True  # its lines would hold the token
    settings: dict[str, Any] = {"access": access, "connections": queries.Connections(endpoint, key), **pools}
    stopping = threading.Event()

    async def serve() -> None:
        server = HTTPServer(
            Application(routes, websocket_max_message_size=1024, **settings), ssl_options=context, max_body_size=1 << 16
        )
        server.add_sockets(sockets)
        while not stopping.is_set():
            await asyncio.sleep(0.1)
        server.stop()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="dashboard")
    thread.start()
    shown = f"[{host}]" if ":" in host else host
    try:
        yield f"{'https' if tls else 'http'}://{shown}:{sockets[0].getsockname()[1]}/" + (
            f"?token={access.token}" if tls else ""
        )
    finally:
        stopping.set()
        thread.join()
        for pool in pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
