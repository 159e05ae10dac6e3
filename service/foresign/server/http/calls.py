"""Well-formed tool calls, carried to the SDK's `ServerRunner` without its streams, which cost more than the gate.

The SDK's own checks say what is well formed. Every other request, and every doubtful one, goes to its transport.
"""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
import mcp_types as types
from mcp.server._streamable_http_modern import _is_handler_error
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared import inbound
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from foresign.model.text import JsonObject
from foresign.server.http.exchange import Exchange, Questions
from foresign.server.protocol import ForesignServer

WATCH_AFTER_SECONDS = 0.05
PING_SECONDS = 10


@dataclass
class _Session:
    owner: str
    runner: ServerRunner[Any]
    calls: list[tuple[types.RequestId, asyncio.Timeout]] = field(default_factory=list)
    questions: Questions = field(default_factory=dict)


class Calls:
    def __init__(self, server: ForesignServer, sdk: StreamableHTTPSessionManager) -> None:
        self._server = server
        self._sdk = sdk
        self._sessions: dict[str, _Session] = {}
        server.on_session = self._add_session

    async def handle(self, request: Request, send: Send, message: Any, principal: str) -> bool:
        """Return False, having sent nothing, if it is for the SDK."""
        headers = request.headers
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0" or not all(check_accept_headers(request)):
            return False
        if headers.get("content-type", "").partition(";")[0] != "application/json":
            return False
        version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        if version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            return _is_call(message) and await self._stand_alone(request, send, message)
        session = self._sessions.get(headers.get("mcp-session-id", ""))
        if session is None or session.owner != principal:
            return False
        if _is_call(message):
            with self._keeping_awake(headers["mcp-session-id"]):
                await self._serve(session.runner, request, send, message, session)
            return True
        return await self._about_a_call(session, request, send, message)

    async def _stand_alone(self, request: Request, send: Send, message: JsonObject) -> bool:
        headers, params = request.headers, message["params"]
        if inbound.find_duplicated_routing_header(headers.items()):
            return False
        route = inbound.classify_inbound_request(message, headers=headers)
        if isinstance(route, inbound.InboundLadderRejection):
            return False
        schema = self._server.schema_of(params["name"])
        if schema and inbound.validate_mcp_param_headers(schema, params.get("arguments") or {}, headers):
            return False
        connection = Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
        await self._serve(ServerRunner(self._server, connection, {}), request, send, message, route)
        return True

    async def _serve(
        self,
        runner: ServerRunner[Any],
        request: Request,
        send: Send,
        message: JsonObject,
        era: _Session | inbound.InboundModernRoute,
    ) -> None:
        session = era if isinstance(era, _Session) else None
        exchange = Exchange(request, send, message["id"], message["params"], session.questions if session else None)
        life, calls = asyncio.timeout(None), session.calls if session else []
        watchers: list[asyncio.Task[None]] = []
        calls.append(entry := (message["id"], life))
        # Since 2026-07-28, hanging up cancels a call. Before, only a notification does.
        watch = asyncio.get_running_loop().call_later(
            WATCH_AFTER_SECONDS,
            lambda: watchers.append(asyncio.create_task(_watch(request, exchange, None if session else life))),
        )
        reply, status = None, 200
        try:
            async with life:
                reply = {"result": await runner.on_request(exchange, "tools/call", message["params"])}
        except Exception as error:
            if not life.expired():
                failure = types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=modern_error_data(error))
                reply = {"error": failure.error.model_dump(mode="json", exclude_none=True)}
                if not isinstance(era, _Session) and not _is_handler_error(
                    failure, types.JSONRPCRequest.model_validate(message), era
                ):
                    status = inbound.ERROR_CODE_HTTP_STATUS.get(failure.error.code, 200)
        finally:
            calls.remove(entry)
            watch.cancel()
            for watcher in watchers:
                watcher.cancel()
        await exchange.finish(reply, status)

    async def _about_a_call(self, session: _Session, request: Request, send: Send, message: JsonObject) -> bool:
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": int(wanted) | str(wanted)}}:
                for request_id, life in session.calls:
                    if request_id == wanted:
                        _end(life)
            case {"id": str(key)} if "method" not in message and key in session.questions:
                if not session.questions[key].done():
                    session.questions[key].set_result(message)
                await Response(status_code=202)(request.scope, request.receive, send)
                return True
        return False

    def _add_session(self, connection: Connection, owner: str) -> None:
        def close() -> None:
            for _, life in self._sessions.pop(key).calls:
                _end(life)

        if (key := connection.session_id or "") and key not in self._sessions:
            self._sessions[key] = _Session(owner, ServerRunner(self._server, connection, {}))
            connection.exit_stack.callback(close)

    @contextmanager
    def _keeping_awake(self, session_id: str) -> Iterator[None]:
        """The SDK ends a session that it sees no request for, and has no public way to be told of one."""
        transport = self._sdk._server_instances.get(session_id)  # noqa: SLF001
        if transport is None or transport.idle_scope is None:
            yield
            return
        transport._requests_in_flight += 1  # noqa: SLF001
        transport.idle_scope.deadline = math.inf
        try:
            yield
        finally:
            transport._requests_in_flight -= 1  # noqa: SLF001
            if not transport._requests_in_flight:  # noqa: SLF001
                transport.idle_scope.deadline = anyio.current_time() + (self._sdk.session_idle_timeout or math.inf)


def _is_call(message: JsonObject) -> bool:
    match message:
        case {"method": "tools/call", "id": int() | str() as key, "params": {"name": str()} as params}:
            return not isinstance(key, bool) and len(message) == 4 and isinstance(params.get("arguments"), dict | None)
    return False


def _end(life: asyncio.Timeout) -> None:
    if not life.expired():
        life.reschedule(0)


async def _watch(request: Request, exchange: Exchange, life: asyncio.Timeout | None) -> None:
    """Keep a slow call's connection open, and end the call with it if `life` is given."""
    while True:
        try:
            async with asyncio.timeout(PING_SECONDS):
                await request.receive()  # the body has been read, so this returns only when the client has gone
        except TimeoutError:
            await exchange.keep_alive()
        else:
            return _end(life) if life else None
