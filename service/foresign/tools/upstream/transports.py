"""Opening a connection to an upstream. Its credentials come from its own settings, never from a caller."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import Dispatcher
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from foresign.config import UpstreamConfig
from foresign.errors import HandlerError
from foresign.model.capability import PathContext
from foresign.support.jsonrpc.dispatcher import PipeDispatcher
from foresign.support.network import http_client_of
from foresign.support.processes import Child
from foresign.tools.upstream.http import HttpSession, SendsCallsOnce, UpstreamClient
from foresign.tools.upstream.stderr import Stderr

CONNECT_SECONDS = 10
INHERITED = frozenset(
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE"  # noqa: SIM905
    " CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT UV_NATIVE_TLS NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA"
    " LANG LC_ALL TMPDIR TZ".split()
)


@dataclass(frozen=True)
class Wire:
    dispatcher: Dispatcher[Any]
    ended: asyncio.Event
    session: HttpSession = field(default_factory=HttpSession)
    on_negotiated: Callable[[], None] = lambda: None


def connect(config: UpstreamConfig, max_bytes: int, auth: httpx2.Auth | None) -> AbstractAsyncContextManager[Wire]:
    return _stdio(config, max_bytes) if config.command else _over_http(config, max_bytes, auth)


@asynccontextmanager
async def _stdio(config: UpstreamConfig, max_bytes: int) -> AsyncIterator[Wire]:
    # It gets a few harmless variables and its own `env`: never Foresign's secrets or another upstream's.
    inherited = {name: value for name, value in os.environ.items() if name.upper() in INHERITED}
    environment, stderr = {**get_default_environment(), **inherited, **config.env}, Stderr()
    try:
        with stderr.sink:
            command = [os.path.expanduser(config.command or ""), *config.args]  # noqa: ASYNC240
            child = Child(command, env=environment, cwd=config.cwd, pipes=True, stderr=stderr.sink)
    except (OSError, ValueError) as error:
        raise HandlerError(f"its command cannot be started ({error})") from None
    dispatcher = PipeDispatcher(*child.pipes, max_bytes=max_bytes)

    async def end_with_the_process() -> None:
        await child.exited()  # a process that it started may still hold the pipe open
        dispatcher.end()

    watcher = asyncio.create_task(end_with_the_process())
    try:
        yield Wire(dispatcher, dispatcher.ended, on_negotiated=stderr.negotiated)
    finally:
        watcher.cancel()
        with closing(dispatcher), anyio.CancelScope(shield=True):
            await child.stop(patient=True)


@asynccontextmanager
async def _over_http(config: UpstreamConfig, max_bytes: int, auth: httpx2.Auth | None) -> AsyncIterator[Wire]:
    session, url, is_streamable = HttpSession(has_sign_in=bool(auth)), config.url or "", config.transport == "http"
    client = http_client_of(
        UpstreamClient,
        session=session,
        max_bytes=max_bytes,
        is_streamable=is_streamable,
        auth=auth and SendsCallsOnce(auth),
        headers=config.headers,
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
        limits=httpx2.Limits(max_connections=None),
    )
    async with AsyncExitStack() as stack:
        if is_streamable:
            await stack.enter_async_context(client)
            transport = streamable_http_client(
                url, http_client=client, max_sse_event_size=max_bytes, keep_open_on_network_error=True
            )
        else:
            transport = sse_client(url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=max_bytes)
        dispatcher = _StreamDispatcher(*await stack.enter_async_context(transport))
        yield Wire(dispatcher, dispatcher.ended, session)


class _StreamDispatcher(JSONRPCDispatcher[Any]):
    def __init__(self, source: Any, sink: Any) -> None:
        super().__init__(source, sink)
        self.ended = asyncio.Event()

    async def run(self, *handlers: Any, **options: Any) -> None:
        try:
            await super().run(*handlers, **options)
        finally:
            self.ended.set()


def path_context(config: UpstreamConfig) -> PathContext:
    """Without `path_root`, a relative path may start at the server's folder or at any folder that it was given."""
    is_here = bool(config.command) or httpx2.URL(config.url or "").host in ("localhost", "127.0.0.1", "::1")
    local = config.paths == "local" if config.paths else is_here
    if config.path_root or config.url or not local:
        return PathContext((str(config.path_root),) if config.path_root else (), local)
    named = (config.cwd / os.path.expanduser(argument.rpartition("=")[2]) for argument in config.args if argument)
    folders = [os.path.normpath(path) for path in named if os.path.isdir(path)]
    return PathContext(tuple(dict.fromkeys([*folders, str(config.cwd)])), local)
