"""The response to one HTTP request. It is a stream of events if anything comes before the answer, and JSON if not."""

import asyncio
import secrets
from collections.abc import Collection

from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError, RequestTimeoutError
from mcp_types import INTERNAL_ERROR, REQUEST_TIMEOUT
from starlette.requests import Request
from starlette.types import Send

from foresign.model.text import JsonObject
from foresign.support.jsonrpc.messages import Params, encode, request_message

Questions = dict[str, asyncio.Future[JsonObject]]

WATCH_AFTER_SECONDS = 0.05
PING_SECONDS = 10
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Reply:
    def __init__(self, request: Request, send: Send) -> None:
        self.request = request
        self.headers: list[tuple[bytes, bytes]] = []
        self.questions: Questions | None = None
        """Those of its session. Without a session, the client cannot be sent a request."""
        self._send = send
        self._is_stream = self._is_finished = False

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> JsonObject:
        if self.questions is None:
            raise NoBackChannelError(method)
        key = secrets.token_hex(12)
        self.questions[key] = asyncio.get_running_loop().create_future()
        try:
            await self._event({**request_message(method, params), "id": key})
            async with asyncio.timeout((opts or {}).get("timeout")):
                answer = await self.questions[key]
        except TimeoutError:
            raise RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out") from None
        finally:
            del self.questions[key]
        if not isinstance(result := answer.get("result"), dict):
            raise MCPError(INTERNAL_ERROR, "the client answered with an error")
        return result

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        await self._event(request_message(method, params))

    async def answer(self, message: JsonObject | None, status: int = 200) -> None:
        if not self._is_stream:
            self._is_finished, body = True, encode(message) if message else b""
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *self.headers]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": body})
        elif message:
            await self._event(message)

    async def stream(self, data: bytes = b"", *, is_last: bool = False) -> None:
        if self._is_finished:
            return
        is_first, self._is_stream, self._is_finished = not self._is_stream, True, is_last
        if is_first:
            await self._send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS + self.headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def finish_after(self, tasks: Collection[asyncio.Task[None]], *, cancel_on_hang_up: bool) -> None:
        """Keep the connection open while they run. One that is cancelled gives no answer."""
        watcher = None
        try:
            _, unfinished = await asyncio.wait(tasks, timeout=WATCH_AFTER_SECONDS)
            if unfinished:
                watcher = asyncio.create_task(self._watch(unfinished if cancel_on_hang_up else ()))
                await asyncio.wait(unfinished)
        finally:
            for task in filter(None, [*tasks, watcher]):
                task.cancel()
        for task in tasks:
            if not task.cancelled():
                task.result()
        await self.stream(is_last=True)

    async def _watch(self, to_cancel: Collection[asyncio.Task[None]]) -> None:
        while True:
            try:
                async with asyncio.timeout(PING_SECONDS):
                    if (await self.request.receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                await self.stream(b": ping\r\n\r\n")
        for task in to_cancel:
            task.cancel()

    async def _event(self, message: JsonObject) -> None:
        await self.stream(b"event: message\r\ndata: %s\r\n\r\n" % encode(message))
