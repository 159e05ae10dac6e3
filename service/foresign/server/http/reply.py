"""The reply to a tools/call over HTTP, as the SDK's `DispatchContext`. It is a stream only if something precedes it."""

import asyncio
import secrets
from functools import cached_property

import anyio
import msgspec
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError, RequestTimeoutError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types import INTERNAL_ERROR, REQUEST_TIMEOUT, RequestId
from starlette.requests import Request
from starlette.types import Send

from foresign.model.text import JsonObject, to_json
from foresign.support.jsonrpc.dispatcher import Params, progress_params

Questions = dict[str, "asyncio.Future[JsonObject]"]

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Reply:
    def __init__(
        self, request: Request, send: Send, request_id: RequestId, params: Params, questions: Questions | None
    ) -> None:
        """`questions` is its session's. Without a session, the client cannot be sent a request."""
        self.request_id = request_id
        self.can_send_request = questions is not None
        self.transport = TransportContext(kind="streamable-http", can_send_request=self.can_send_request)
        self.message_metadata = ServerMessageMetadata(request_context=request)
        self._progress_token = progress_token_from_params(params)
        self._send = send
        self._questions = questions
        self._streaming = self._finished = False

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> JsonObject:
        if self._questions is None:
            raise NoBackChannelError(method)
        answer = self._questions[key := secrets.token_hex(12)] = asyncio.get_running_loop().create_future()
        try:
            await self._event({"id": key, "method": method}, params)
            async with asyncio.timeout((opts or {}).get("timeout")):
                answered = await answer
        except TimeoutError:
            raise RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out") from None
        finally:
            del self._questions[key]
        if not isinstance(result := answered.get("result"), dict):
            raise MCPError(INTERNAL_ERROR, "the client answered with an error")
        return result

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        await self._event({"method": method}, params)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self._progress_token is not None:
            await self.notify("notifications/progress", progress_params(self._progress_token, progress, total, message))

    async def keep_alive(self) -> None:
        await self._stream(b": ping\r\n\r\n")

    async def finish(self, answer: JsonObject | None, status: int = 200) -> None:
        """A call that was cancelled gets no reply."""
        body = _encode({"jsonrpc": "2.0", "id": self.request_id, **answer}) if answer else b""
        if self._streaming or not answer:
            await self._stream(body and _as_event(body), last=True)
            return
        self._finished = True
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _event(self, message: JsonObject, params: Params) -> None:
        await self._stream(
            _as_event(to_json({"jsonrpc": "2.0", **message, **({"params": params} if params else {})}).encode())
        )

    async def _stream(self, data: bytes, *, last: bool = False) -> None:
        if self._finished:
            return
        starts, self._streaming, self._finished = not self._streaming, True, last
        if starts:
            await self._send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})


def _encode(message: JsonObject) -> bytes:
    """Everybody waits while a large result is encoded, and msgspec is ten times as quick."""
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:  # an upstream may send a lone surrogate
        return to_json(message).encode()


def _as_event(message: bytes) -> bytes:
    return b"event: message\r\ndata: %s\r\n\r\n" % message
