"""The listening socket, and the checks that come before any route."""

import asyncio
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import structlog
import uvicorn
from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Route, Router
from starlette.types import Receive, Scope, Send

from foresign.errors import ForesignError
from foresign.identity.authenticator import Authenticator
from foresign.server.http.endpoint import METADATA_PATH, McpEndpoint, Refusal
from foresign.server.http.origins import Origins
from foresign.server.services import Services

DRAIN_SECONDS = 5

logger = structlog.get_logger()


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


async def serve_http(services: Services, listener: socket.socket, stop: asyncio.Event) -> None:
    endpoint = McpEndpoint(services, Authenticator(services.store, services.config.oidc))
    routes = [
        Route("/mcp", endpoint),
        Route("/mcp/", endpoint),
        Route(METADATA_PATH, endpoint.metadata),
        Route(f"{METADATA_PATH}/mcp", endpoint.metadata),
    ]
    async with endpoint.sessions.run():
        await serve_routes(services, listener, routes, stop, endpoint.server.end_streams)
        await endpoint.server.close()


async def serve_routes(
    services: Services,
    listener: socket.socket,
    routes: Sequence[BaseRoute],
    stop: asyncio.Event,
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    host, port = listener.getsockname()[:2]
    router, origins = Router(routes), Origins(services.config.http, host)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if objection := origins.objection(Headers(scope=scope)):
            refusal = Refusal(objection[0], "forbidden", objection[1])
            return await refusal.respond(services.incidents, scope)(scope, receive, send)
        return await router(scope, receive, send)

    server = _Uvicorn(
        uvicorn.Config(
            application,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    logger.info("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}")
    try:
        await stop.wait()
    finally:
        on_stop()
        server.should_exit = True
        await serving
