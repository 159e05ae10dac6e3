"""Both directions of one JSON-RPC connection over a pair of pipes."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import count
from typing import IO, Any

import anyio
import anyio.abc
from mcp.shared.dispatcher import CallOptions, OnNotify, OnNotifyIntercept, OnRequest, ProgressFnT, as_request_id
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp.shared.transport_context import TransportContext
from mcp_types import CONNECTION_CLOSED, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, REQUEST_TIMEOUT, RequestId

from foresign.model.text import JsonObject, to_json
from foresign.support.jsonrpc.lines import LineReader, Unreadable, parse
from foresign.support.jsonrpc.messages import (
    Inbound,
    Params,
    encode,
    error_message,
    failure_message,
    request_message,
    result_message,
)
from foresign.support.jsonrpc.requests import Batch

Respond = Callable[[JsonObject], None]

TRANSPORT = TransportContext(kind="stdio", can_send_request=True)
FLUSH_SECONDS = 5
BACKLOG_BYTES = 1024 * 1024


class UnreadableReplyError(MCPError):
    """The peer did answer, so the request may have had its effect."""


@dataclass(slots=True)
class _Awaited:
    reply: asyncio.Future[JsonObject]
    on_progress: ProgressFnT | None

    def fail(self, error: MCPError) -> None:
        if not self.reply.done():
            self.reply.set_exception(error)


class _Flushed(asyncio.Protocol):
    """Also stops reading requests from a peer that has long stopped reading the replies."""

    def __init__(self) -> None:
        self.event = asyncio.Event()
        self.requests: asyncio.ReadTransport | None = None

    def pause_writing(self) -> None:
        if self.requests:
            self.requests.pause_reading()

    def resume_writing(self) -> None:
        if self.requests:
            self.requests.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.event.set()


class PipeDispatcher:
    def __init__(
        self,
        source: IO[bytes],
        sink: IO[bytes],
        *,
        max_bytes: int,
        parse: Callable[[bytes], Any] = parse,
        drain_seconds: float = 0,
        on_unreadable: Callable[[str], None] | None = None,
    ) -> None:
        """Once the input ends or `end` is called, requests being served get `drain_seconds` to finish.

        With `on_unreadable` this is the serving side: it answers and reports a request that it cannot read.
        """
        self._pipes = source, sink
        self._max_bytes = max_bytes
        self._parse = parse
        self._drain_seconds = drain_seconds
        self._on_unreadable = on_unreadable
        self._loop = asyncio.get_running_loop()
        self._ids = count(1)
        self._awaited: dict[RequestId, _Awaited] = {}
        self._serving: dict[RequestId, tuple[Inbound, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent: list[bytes] = []
        self._input: asyncio.ReadTransport | None = None
        self.ended = asyncio.Event()
        self.takes_batches: Callable[[], bool] = lambda: False

    async def run(
        self,
        on_request: OnRequest,
        on_notify: OnNotify,
        on_notify_intercept: OnNotifyIntercept | None = None,
        *,
        task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        self._on_request, self._on_notify, self._intercept = on_request, on_notify, on_notify_intercept
        source, sink = self._pipes
        self._output, flushed = await self._loop.connect_write_pipe(_Flushed, sink)
        reader = LineReader(self._max_bytes, self._parse, self._receive, self.end)
        self._input, _ = await self._loop.connect_read_pipe(lambda: reader, source)
        self._output.set_write_buffer_limits(high=self._max_bytes)
        flushed.requests = self._input if self._on_unreadable else None
        try:
            task_status.started()
            await self.ended.wait()
            self.end()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=self._drain_seconds)
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=FLUSH_SECONDS)
            self._flush()
            self._output.close()
            with anyio.move_on_after(FLUSH_SECONDS):
                await flushed.event.wait()
        finally:
            self.end()
            for task in self._tasks:
                task.cancel()
            self._flush()
            self._output.close()

    def end(self) -> None:
        """Take no more messages."""
        self.ended.set()
        for awaited in self._awaited.values():
            awaited.fail(ConnectionClosedError(CONNECTION_CLOSED, "Connection closed"))

    def close(self) -> None:
        """Stop reading. Until then, a peer that is winding down can write its last words without a broken pipe."""
        if self._input:
            self._input.close()

    async def send_raw_request(self, method: str, params: Params, opts: CallOptions | None = None) -> JsonObject:
        if self.ended.is_set():
            raise ConnectionClosedError(CONNECTION_CLOSED, "Connection closed")
        opts = opts or {}
        request_id = opts.get("request_id") or next(self._ids)
        awaited = self._awaited[request_id] = _Awaited(self._loop.create_future(), opts.get("on_progress"))
        if awaited.on_progress:
            params = {**(params or {}), "_meta": {**(params or {}).get("_meta", {}), "progressToken": request_id}}
        timeout = opts.get("timeout")
        timer = self._loop.call_later(timeout, _time_out, awaited, method) if timeout else None
        try:
            self._write({"jsonrpc": "2.0", "id": request_id, **request_message(method, params)})
            return await awaited.reply
        except (asyncio.CancelledError, RequestTimeoutError):
            if opts.get("cancel_on_abandon", True):
                self._write(request_message("notifications/cancelled", {"requestId": request_id}))
            raise
        finally:
            del self._awaited[request_id]
            if timer:
                timer.cancel()

    async def notify(self, method: str, params: Params, opts: CallOptions | None = None) -> None:
        """It waits while the peer is not reading, so that the sender can drop what is out of date."""
        while not self._output.is_closing() and self._output.get_write_buffer_size() > BACKLOG_BYTES:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self._write(request_message(method, params))
        self._flush()

    def _write(self, message: object) -> None:
        """Among several calls, one turn of the loop's messages share a system call, and wake the peer once."""
        line = encode(message)
        # A peer may read a pipe in another encoding, or take U+2028 for the end of a line.
        self._unsent += line if line.isascii() else to_json(message).encode(), b"\n"
        if len(self._serving) + len(self._awaited) <= 1:
            self._flush()
        elif len(self._unsent) == 2:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self._output.is_closing():
            self._output.write(b"".join(unsent))

    def _receive(self, message: Any, respond: Respond | None = None) -> None:
        if self.ended.is_set():
            return
        respond = respond or self._write
        if isinstance(message, dict):
            self._dispatch(message, respond)
        elif isinstance(message, Unreadable):
            self._refuse(message, PARSE_ERROR, respond)
        elif isinstance(message, Batch) and self.takes_batches():
            self._spawn(self._serve_batch(message.messages))
        elif isinstance(message, list) and not self._on_unreadable:
            self._spawn(self._serve_batch([part for part in message if isinstance(part, dict)]))
        else:
            self._refuse(Unreadable("the message is not a JSON object"), INVALID_REQUEST, respond)

    def _dispatch(self, message: JsonObject, respond: Respond) -> None:
        request_id, method, params = as_request_id(message.get("id")), message.get("method"), message.get("params")
        if "method" not in message:
            self._resolve(request_id, message)
        elif not isinstance(method, str) or not (params is None or isinstance(params, dict)):
            self._refuse(Unreadable("the message is not a JSON-RPC request", request_id), INVALID_REQUEST, respond)
        elif "id" not in message:
            self._notified(method, params)
        elif request_id is None:
            self._refuse(Unreadable("a request's id is a string or an integer"), INVALID_REQUEST, respond)
        elif request_id in self._serving:
            # An error under that id would be taken for the answer to the first request.
            self._refuse(Unreadable("another request in flight has the same id"), INVALID_REQUEST, respond)
        else:
            inbound = Inbound(self, TRANSPORT, request_id, params)
            self._serving[request_id] = inbound, self._spawn(self._serve(inbound, request_id, method, params, respond))

    async def _serve_batch(self, messages: list[Any]) -> None:
        replies: list[JsonObject] = []
        before = set(self._tasks)
        for message in messages:
            self._receive(message, replies.append)
        if serving := self._tasks - before:
            await asyncio.wait(serving)
        if replies:
            self._write(replies)

    def _refuse(self, message: Unreadable, code: int, respond: Respond) -> None:
        if not message.is_request:
            if message.id is not None and (awaited := self._awaited.get(message.id)):
                awaited.fail(UnreadableReplyError(INTERNAL_ERROR, message.problem))
        elif self._on_unreadable:
            self._on_unreadable(message.problem)
            respond(error_message(message.id, code, message.problem))

    def _resolve(self, request_id: RequestId | None, message: JsonObject) -> None:
        awaited = None if request_id is None else self._awaited.get(request_id)
        if awaited is None or awaited.reply.done():
            return
        match message:
            case {"error": {"code": int(code), "message": str(text)} as error}:
                awaited.fail(MCPError(code, text, error.get("data")))
            case {"result": dict(result)}:
                awaited.reply.set_result(result)
            case _:
                awaited.fail(UnreadableReplyError(INTERNAL_ERROR, "the message is not a JSON-RPC result or error"))

    def _notified(self, method: str, params: JsonObject | None) -> None:
        match method, params:
            case "notifications/cancelled", {"requestId": int(key) | str(key)} if key in self._serving:
                inbound, task = self._serving.pop(key)
                inbound.cancel_requested.set()
                task.cancel()
            case "notifications/progress", {"progressToken": int(key) | str(key), "progress": int() | float()}:
                if params and (awaited := self._awaited.get(key)) and awaited.on_progress:
                    self._spawn(awaited.on_progress(params["progress"], params.get("total"), params.get("message")))
            case _ if not (self._intercept and self._intercept(method, params)):
                self._spawn(self._pass_on(method, params))

    async def _pass_on(self, method: str, params: Params) -> None:
        await self._on_notify(Inbound(self, TRANSPORT, None, params), method, params)

    async def _serve(
        self, inbound: Inbound, request_id: RequestId, method: str, params: Params, respond: Respond
    ) -> None:
        try:
            respond(result_message(request_id, await self._on_request(inbound, method, params)))
        except Exception as error:
            respond(failure_message(request_id, error))
        finally:
            if self._serving.get(request_id, (None,))[0] is inbound:
                del self._serving[request_id]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _time_out(awaited: _Awaited, method: str) -> None:
    awaited.fail(RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out"))
