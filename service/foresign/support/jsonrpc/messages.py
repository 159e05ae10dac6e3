"""Writing JSON-RPC messages, and the way back to the peer that sent one. Every transport uses these."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import anyio
import msgspec
import structlog
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.jsonrpc_dispatcher import handler_exception_to_error_data, progress_token_from_params
from mcp.shared.transport_context import TransportContext
from mcp_types import INTERNAL_ERROR, RequestId

from foresign.model.text import JsonObject, to_json
from foresign.support.telemetry import describe_bug

Params = Mapping[str, Any] | None

logger = structlog.get_logger()


def encode(message: object) -> bytes:
    """Everybody waits while a large message is encoded, and msgspec is ten times as quick as the standard library."""
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:  # an upstream may send a lone surrogate
        return to_json(message).encode()


def request_message(method: str, params: Params) -> JsonObject:
    """It has no id yet, so as it stands it is a notification."""
    return {"jsonrpc": "2.0", "method": method, "params": params} if params else {"jsonrpc": "2.0", "method": method}


def result_message(request_id: RequestId | None, result: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_message(request_id: RequestId | None, code: int, message: str) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def failure_message(request_id: RequestId | None, error: Exception) -> JsonObject:
    if data := handler_exception_to_error_data(error):
        return {"jsonrpc": "2.0", "id": request_id, "error": data.model_dump(exclude_none=True)}
    logger.error("a request failed unexpectedly", **describe_bug(error))
    return error_message(request_id, INTERNAL_ERROR, "Internal server error")


class Inbound:
    """The SDK's `DispatchContext` for one message from the peer."""

    message_metadata = None

    def __init__(
        self, outbound: Outbound, transport: TransportContext, request_id: RequestId | None, params: Params
    ) -> None:
        self.transport = transport
        self.can_send_request = transport.can_send_request
        self.request_id = request_id
        self.progress_token = progress_token_from_params(params) if params and "_meta" in params else None
        self._outbound = outbound

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> JsonObject:
        return await self._outbound.send_raw_request(method, params, opts)

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        await self._outbound.notify(method, params)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            fields = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
            given = {name: value for name, value in fields.items() if value is not None}
            await self.notify("notifications/progress", given)
