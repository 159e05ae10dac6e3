"""The listening socket, and the checks that come before any route."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

import structlog
import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Router
from starlette.types import Receive, Scope, Send

from foresign.config import HttpConfig
from foresign.errors import ForesignError
from foresign.store.incidents import Incidents

LAST_REPLIES_SECONDS = 2
PROBES = ("/healthz", "/readyz", "/metrics")
LOOPBACK = ("localhost", "127.0.0.1", "::1")

logger = structlog.get_logger()


@dataclass(frozen=True)
class Refusal:
    status: int
    cause: str
    reason: str
    principal: str | None = None
    headers: Mapping[str, str] | None = None

    def report(self, incidents: Incidents, scope: Scope) -> None:
        incidents.report(self.cause, self.reason, self.principal, (scope.get("client") or [None])[0])

    def respond(self, incidents: Incidents, scope: Scope) -> Response:
        self.report(incidents, scope)
        return JSONResponse({"error": self.cause, "error_description": self.reason}, self.status, self.headers)


def _host_of(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname if "@" not in authority else None
    except ValueError:
        return None


def _is_address(host: str | None) -> bool:
    try:
        return bool(ip_address(host or ""))
    except ValueError:
        return False


class _Origins:
    """Host and Origin checks, which stop a web page from reaching Foresign through its visitor's browser."""

    def __init__(self, config: HttpConfig, bound_host: str) -> None:
        public = urlsplit(config.public_url or "")
        named = [*map(_host_of, config.allowed_hosts), public.hostname]
        self._hosts = {*LOOPBACK, bound_host.lower(), *named} - {None, "0.0.0.0", "::"}  # noqa: S104
        self._origins = {origin.rstrip("/").lower() for origin in config.allowed_origins}
        if config.public_url:
            self._origins.add(f"{public.scheme}://{public.netloc}".lower())

    def refusal(self, headers: Headers, *, by_address: bool) -> Refusal | None:
        """Probes come `by_address`, which is safe: rebinding works only on a name."""
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if _host_of(host) not in self._hosts and not (by_address and _is_address(_host_of(host))):
            return Refusal(421, "forbidden", "the Host header is not allowed (http.public_url, http.allowed_hosts)")
        if origin and origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
            return Refusal(403, "forbidden", "the Origin header is not allowed (http.allowed_origins)")
        return None


def listen_on(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ForesignError(f"{address!r} is not an address", advice="give HOST:PORT, such as 127.0.0.1:8080")
    host = host.strip("[]") or "127.0.0.1"
    try:
        listener = socket.create_server(
            (host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise ForesignError(f"cannot listen on {address}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again, and end the process before the log is flushed


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


async def serve_routes(
    routes: Sequence[BaseRoute],
    listener: socket.socket,
    config: HttpConfig,
    incidents: Incidents,
    stop: asyncio.Event,
    drain: Callable[[], Awaitable[None]] | None = None,
) -> None:
    router, origins = Router(routes), _Origins(config, listener.getsockname()[0])
    across_origins = CORSMiddleware(
        router,
        allow_origins=[origin.rstrip("/").lower() for origin in config.allowed_origins],
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After"],
    )

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := origins.refusal(Headers(scope=scope), by_address=scope["path"] in PROBES):
            return await refusal.respond(incidents, scope)(scope, receive, send)
        is_for_other_sites = config.allowed_origins and not scope["path"].startswith("/console")
        return await (across_origins if is_for_other_sites else router)(scope, receive, send)

    server = _Uvicorn(
        uvicorn.Config(
            application,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=LAST_REPLIES_SECONDS,
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    logger.info("listening", url=url_of(listener))
    try:
        await stop.wait()
    finally:
        if drain:
            await drain()
        server.should_exit = True
        await serving
