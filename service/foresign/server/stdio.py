"""Serving one client on standard input and output."""

import asyncio
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from mcp.server.connection import Connection, NotifyOnlyOutbound
from mcp.server.lowlevel import Server
from mcp.server.runner import ServerRunner
from mcp.shared.dispatcher import DispatchContext
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp_types import PROTOCOL_VERSION_META_KEY

from foresign.app.services import Services
from foresign.model.call import Call
from foresign.model.decision import Cause, Decision
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.server.channel import Context, Peer
from foresign.server.protocol import ForesignServer
from foresign.support.jsonrpc.dispatcher import Params, PipeDispatcher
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
        server = ForesignServer(services, _OneClient(caller))
        eras = _Eras(server, dispatcher)
        dispatcher.takes_batches = lambda: eras.handshake.connection.protocol_version == BATCHING_VERSION

        async def drain_when_told() -> None:
            await stop.wait()
            await server.drain()
            dispatcher.end()

        draining, ending = asyncio.create_task(drain_when_told()), asyncio.create_task(dispatcher.ended.wait())
        ending.add_done_callback(lambda _: server.end_streams())
        with closing(dispatcher):
            await dispatcher.run(eras.on_request, eras.on_notify)
        draining.cancel()
        await server.close()
        await eras.handshake.connection.exit_stack.aclose()


@dataclass(frozen=True)
class _OneClient:
    caller: Caller
    peer: Peer = field(default_factory=Peer)

    def caller_of(self, _context: Context) -> Caller:
        return self.caller

    def peer_of(self, _context: Context) -> Peer:
        return self.peer

    def arguments_of(self, context: Context) -> JsonObject:
        return (context.params or {}).get("arguments") or {}


class _Eras:
    """A request that carries the 2026-07-28 envelope stands alone. Any other belongs to the handshake's session."""

    def __init__(self, server: Server[Any], dispatcher: PipeDispatcher) -> None:
        self.handshake = ServerRunner(server, Connection.for_loop(dispatcher), {})
        self._server = server
        self._outbound = NotifyOnlyOutbound(dispatcher)
        self._greeting = asyncio.Lock()

    async def on_request(self, context: DispatchContext[Any], method: str, params: Params) -> JsonObject:
        meta = params.get("_meta") if params else None
        if method == "initialize":
            async with self._greeting:
                return await self.handshake.on_request(context, method, params)
        if not (isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta):
            await self._greeted()
            return await self.handshake.on_request(context, method, params)
        route = classify_inbound_request({"method": method, "params": params})
        if isinstance(route, InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        connection = Connection.from_envelope(
            route.protocol_version, route.client_info, route.client_capabilities, outbound=self._outbound
        )
        return await ServerRunner(self._server, connection, {}).on_request(context, method, params)

    async def on_notify(self, context: DispatchContext[Any], method: str, params: Params) -> None:
        await self._greeted()
        await self.handshake.on_notify(context, method, params)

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
