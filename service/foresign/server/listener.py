"""The listening socket, and the checks that come before any route."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Router
from starlette.types import Receive, Scope, Send

from foresign.config import HttpConfig
from foresign.errors import ForesignError
from foresign.server.origins import Origins
from foresign.store.incidents import Incidents

LAST_REPLIES_SECONDS = 2
PROBES = ("/healthz", "/readyz", "/metrics")

logger = structlog.get_logger()


@dataclass(frozen=True)
class Refusal:
    status: int
    cause: str
    reason: str
    principal: str | None = None
    headers: Mapping[str, str] | None = None

    def respond(self, incidents: Incidents, scope: Scope) -> Response:
        incidents.report(self.cause, self.reason, self.principal, (scope.get("client") or [None])[0])
        return JSONResponse({"error": self.cause, "error_description": self.reason}, self.status, self.headers)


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
    router, origins = Router(routes), Origins(config, listener.getsockname()[0])
    across_origins = CORSMiddleware(
        router,
        allow_origins=[it.rstrip("/").lower() for it in config.allowed_origins],
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate", "Retry-After"],
    )

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if objection := origins.objection(Headers(scope=scope), by_address=scope["path"] in PROBES):
            refusal = Refusal(objection[0], "forbidden", objection[1])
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
