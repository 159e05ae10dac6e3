"""Well-formed tool calls, carried to the SDK's `ServerRunner` without its streams, which cost more than the gate.

The SDK's own checks say what is well formed. Every other request, and every doubtful one, goes to its transport.
"""

import asyncio
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from mcp_types.methods import validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from foresign.model.text import JsonObject
from foresign.server.http.reply import Reply
from foresign.server.http.sessions import Session, end
from foresign.server.protocol import ForesignServer

WATCH_AFTER_SECONDS = 0.05
PING_SECONDS = 10


class Calls:
    def __init__(self, server: ForesignServer) -> None:
        self._server = server

    async def handle(self, request: Request, send: Send, message: Any, session: Session | None) -> bool:
        """Return False, having sent nothing, if it is for the SDK."""
        headers = request.headers
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0" or not all(check_accept_headers(request)):
            return False
        if headers.get("content-type", "").partition(";")[0] != "application/json":
            return False
        version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        if version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS:
            return _is_call(message) and await self._stand_alone(request, send, message)
        if session is None or (runner := session.runner()) is None:
            return False
        if _is_call(message):
            await self._serve(runner, request, send, message, session)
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
        era: Session | inbound.InboundModernRoute,
    ) -> None:
        session = era if isinstance(era, Session) else None
        reply = Reply(request, send, message["id"], message["params"], session.questions if session else None)
        life, calls = asyncio.timeout(None), session.calls if session else []
        watchers: list[asyncio.Task[None]] = []
        calls.append(entry := (message["id"], life))
        # Since 2026-07-28, hanging up cancels a call. Before, only a notification does.
        watch = asyncio.get_running_loop().call_later(
            WATCH_AFTER_SECONDS,
            lambda: watchers.append(asyncio.create_task(_watch(request, reply, None if session else life))),
        )
        answer, status = None, 200
        try:
            async with life:
                answer = {"result": await runner.on_request(reply, "tools/call", message["params"])}
        except Exception as error:
            if not life.expired():
                failure = modern_error_data(error)
                answer = {"error": failure.model_dump(mode="json", exclude_none=True)}
                if not isinstance(era, Session):
                    status = _status_of(failure.code, message["params"], era.protocol_version)
        finally:
            calls.remove(entry)
            watch.cancel()
            for watcher in watchers:
                watcher.cancel()
        await reply.finish(answer, status)

    async def _about_a_call(self, session: Session, request: Request, send: Send, message: JsonObject) -> bool:
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": int(wanted) | str(wanted)}}:
                for request_id, life in session.calls:
                    if request_id == wanted:
                        end(life)
            case {"id": str(key)} if "method" not in message and key in session.questions:
                if not session.questions[key].done():
                    session.questions[key].set_result(message)
                await Response(status_code=202)(request.scope, request.receive, send)
                return True
        return False


def _is_call(message: JsonObject) -> bool:
    match message:
        case {"method": "tools/call", "id": int() | str() as key, "params": {"name": str()} as params}:
            return not isinstance(key, bool) and len(message) == 4 and isinstance(params.get("arguments"), dict | None)
    return False


def _status_of(code: int, params: JsonObject, version: str) -> int:
    """A tool may fail with one of JSON-RPC's own codes. They mean 400 only if the request's envelope is at fault."""
    if code in (types.PARSE_ERROR, types.INVALID_REQUEST, types.INVALID_PARAMS):
        with suppress(ValidationError):
            validate_client_request("server/discover", version, {"_meta": params.get("_meta")})
            return 200
    return inbound.ERROR_CODE_HTTP_STATUS.get(code, 200)


async def _watch(request: Request, reply: Reply, life: asyncio.Timeout | None) -> None:
    """Keep a slow call's connection open, and end the call with it if `life` is given."""
    while True:
        try:
            async with asyncio.timeout(PING_SECONDS):
                await request.receive()  # the body has been read, so this returns only when the client has gone
        except TimeoutError:
            await reply.keep_alive()
        else:
            return end(life) if life else None
