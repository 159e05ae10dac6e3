"""Serving one client on standard input and output."""

import asyncio
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import IO, Any

from mcp.server.connection import Connection
from mcp_types import PROTOCOL_VERSION_META_KEY

from foresign.app.services import Services
from foresign.model.call import Call
from foresign.model.decision import Cause, Decision
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.server.channel import McpRequest, Peer
from foresign.server.protocol import McpServer
from foresign.support.jsonrpc.dispatcher import PipeDispatcher
from foresign.support.jsonrpc.messages import Params
from foresign.support.jsonrpc.requests import BATCHING_VERSION, parse_request

DRAIN_SECONDS = 5


async def serve_stdio(services: Services, stop: asyncio.Event) -> None:
    """Return when the client closes standard input, or `stop` is set."""
    caller = Caller(services.config.stdio.as_principal(), services.gate.admission.process, "stdio")

    def record_unreadable(problem: str) -> None:
        services.gate.refuse_soon(Call(caller, "", {}), Decision.refusal(Cause.INVALID_ARGUMENTS, problem))

    with _claim_standard_streams() as pipes:
        dispatcher = PipeDispatcher(
            *pipes,
            max_bytes=services.config.limits.message_bytes,
            parse=partial(parse_request, argument_bytes=services.config.limits.argument_bytes),
            drain_seconds=DRAIN_SECONDS,
            on_unreadable=record_unreadable,
        )
        server = McpServer(services)
        client = _Client(server, caller, Peer(Connection.for_loop(dispatcher)))
        dispatcher.takes_batches = lambda: client.peer.version == BATCHING_VERSION

        async def drain_when_told() -> None:
            await stop.wait()
            await server.drain()
            dispatcher.end()

        draining, ending = asyncio.create_task(drain_when_told()), asyncio.create_task(dispatcher.ended.wait())
        ending.add_done_callback(lambda _: server.changes.listen.close())
        with closing(dispatcher):
            await dispatcher.run(client.on_request, client.on_notify)
        draining.cancel()
        await server.close()


class _Client:
    """A request that carries the 2026-07-28 envelope stands alone. Any other belongs to the handshake's session."""

    def __init__(self, server: McpServer, caller: Caller, peer: Peer) -> None:
        self.peer = peer
        self._server = server
        self._caller = caller
        self._greeting = asyncio.Lock()

    async def on_request(self, inbound: Any, method: str, params: Params) -> JsonObject:
        request = McpRequest(self._caller, self.peer, inbound, method, params)
        if method == "initialize":
            async with self._greeting:
                return await self._server.answer(request)
        if isinstance(meta := request.meta, dict) and PROTOCOL_VERSION_META_KEY in meta:
            request.peer = Peer.of_one_request({"method": method, "params": params})
        else:
            await self._greeted()
        return await self._server.answer(request)

    async def on_notify(self, inbound: Any, method: str, params: Params) -> None:
        await self._greeted()
        await self._server.notified(McpRequest(self._caller, self.peer, inbound, method, params))

    async def _greeted(self) -> None:
        """`initialize` waits for upstreams' instructions, and a script may send more without waiting for it."""
        if self._greeting.locked():
            async with self._greeting:
                return


@contextmanager
def _claim_standard_streams() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Move the protocol to private descriptors, so that no stray print can corrupt it."""
    source, sink = open(os.dup(0), "rb", buffering=0), open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
    os.dup2(2, 1)
    # The event loop can watch only pipes and sockets. A thread relays a file or a terminal.
    if not _is_pipe(source):
        near, far = _pipe()
        _relay(source, far)
        source = near
    writer = None
    if not _is_pipe(sink):
        far, near = _pipe()
        writer = _relay(far, sink)
        sink = near
    yield source, sink
    if writer:
        writer.join(DRAIN_SECONDS)


def _is_pipe(file: IO[bytes]) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _pipe() -> tuple[Any, Any]:
    reading, writing = os.pipe()
    return open(reading, "rb", buffering=0), open(writing, "wb", buffering=0)


def _relay(source: IO[bytes], sink: IO[bytes]) -> threading.Thread:
    def copy() -> None:
        with suppress(OSError), source, sink:
            shutil.copyfileobj(source, sink)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
