"""Opening a connection to an upstream. Its credentials come from its own settings, never from a caller."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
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
from foresign.processes import Child
from foresign.wire.dispatcher import PipeDispatcher

CONNECT_SECONDS = 10
IDLE_SSE_SECONDS = 24 * 3600


@dataclass
class HttpSession:
    """What HTTP replies have shown about the upstream's session."""

    exists: bool = False
    suspicions: int = 0
    """How many replies have seemed to say that it is forgotten."""


@dataclass(frozen=True)
class Wire:
    dispatcher: Dispatcher[Any]
    ended: asyncio.Event
    session: HttpSession = field(default_factory=HttpSession)


def connect(config: UpstreamConfig, max_bytes: int) -> AbstractAsyncContextManager[Wire]:
    opener = _stdio if config.command else _sse if config.transport == "sse" else _streamable_http
    return opener(config, max_bytes)


@asynccontextmanager
async def _stdio(config: UpstreamConfig, max_bytes: int) -> AsyncIterator[Wire]:
    # It gets a few harmless variables and its own `env`: never Foresign's secrets or another upstream's.
    environment = {**get_default_environment(), **config.env}
    try:
        child = Child([config.command or "", *config.args], env=environment, cwd=config.cwd, pipes=True)
    except (OSError, ValueError) as error:
        raise HandlerError(f"its command cannot be started ({error})") from None
    dispatcher = PipeDispatcher(*child.pipes, max_bytes=max_bytes)

    async def end_with_the_process() -> None:
        await child.exited()  # a process that it started may still hold the pipe open
        dispatcher.end()

    watcher = asyncio.create_task(end_with_the_process())
    try:
        yield Wire(dispatcher, dispatcher.ended)
    finally:
        watcher.cancel()
        with closing(dispatcher), anyio.CancelScope(shield=True):
            await child.stop(patient=True)


@asynccontextmanager
async def _streamable_http(config: UpstreamConfig, max_bytes: int) -> AsyncIterator[Wire]:
    session = HttpSession()

    async def note_session(response: httpx2.Response) -> None:
        """The protocol says 404 for a session that is forgotten. Many servers say 400, which proves nothing."""
        if "mcp-session-id" in response.request.headers and response.request.method == "POST":
            body = (await response.aread()).lower() if response.status_code == 400 else b""
            session.exists = True
            session.suspicions += b"session" in body or b"not initialized" in body

    client = httpx2.AsyncClient(
        headers=config.headers,
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [note_session]},
    )
    transport = streamable_http_client(
        config.url or "", http_client=client, max_sse_event_size=max_bytes, keep_open_on_network_error=True
    )
    async with client, transport as streams:
        yield replace(_over_streams(*streams), session=session)


@asynccontextmanager
async def _sse(config: UpstreamConfig, max_bytes: int) -> AsyncIterator[Wire]:
    transport = sse_client(
        config.url or "", config.headers, CONNECT_SECONDS, IDLE_SSE_SECONDS, max_sse_event_size=max_bytes
    )
    async with transport as streams:
        yield _over_streams(*streams)


def _over_streams(source: Any, sink: Any) -> Wire:
    ended = asyncio.Event()

    class Watched(JSONRPCDispatcher[Any]):
        async def run(self, *handlers: Any, **options: Any) -> None:
            try:
                await super().run(*handlers, **options)
            finally:
                ended.set()

    return Wire(Watched(source, sink), ended)


def path_context(config: UpstreamConfig) -> PathContext:
    """Without `path_root`, a relative path may start at the server's folder or at any folder that it was given."""
    local = bool(config.command) or httpx2.URL(config.url or "").host in ("localhost", "127.0.0.1", "::1")
    if config.path_root or config.url:
        return PathContext((str(config.path_root),) if config.path_root else (), local)
    named = (config.cwd / os.path.expanduser(argument.rpartition("=")[2]) for argument in config.args if argument)
    folders = [os.path.normpath(path) for path in named if os.path.isdir(path)]
    return PathContext(tuple(dict.fromkeys([*folders, str(config.cwd)])), local)
