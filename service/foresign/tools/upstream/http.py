"""The HTTP client under the SDK's transports. It keeps what they would lose: a status, a session's state, odd text."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import httpx2

from foresign.model.secrets import HIDDEN

T = TypeVar("T")

# JavaScript servers send half of a surrogate pair when they cut a string, and the SDK's parser refuses one.
ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|u(d[89a-f]\w\w))", re.IGNORECASE)
STAND_IN = re.compile(r"\\(?:\\|ufdd0(d[89a-f]\w\w))", re.IGNORECASE)
OF_THE_ENCODED_BODY = ("content-encoding", "content-length")
MEANT_FOR_THE_SDK = (400, 404, 405)
NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
RUN_SOMETHING = ("tools/call", "prompts/get")


class StatusError(httpx2.RequestError):
    """As a `RequestError`, it fails only its own request, and reaches the sender as the cause."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.response = response


class TooLargeError(httpx2.ReadError):
    pass


@dataclass
class HttpSession:
    """What HTTP replies have shown about the upstream's session."""

    has_sign_in: bool = False
    exists: bool = False
    suspicions: int = 0
    """How many replies have seemed to say that it is forgotten."""
    has_stand_ins: bool = False

    def as_sent(self, value: T) -> T:
        if not self.has_stand_ins:
            return value
        text = STAND_IN.sub(lambda escape: f"\\u{escape[1]}" if escape[1] else escape[0], json.dumps(value))
        return cast(T, json.loads(text))


class SendsCallsOnce(httpx2.Auth):
    """After HTTP 401, the SDK renews its token and sends the request again. A tool may have done its work by then."""

    def __init__(self, sign_in: httpx2.Auth) -> None:
        self._sign_in = sign_in

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        async with aclosing(self._sign_in.async_auth_flow(request)) as flow:
            with suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    request = await flow.asend((yield request))
                    if json.loads(request.content or "{}").get("method") in RUN_SOMETHING:
                        return


class UpstreamClient(httpx2.AsyncClient):
    def __init__(self, session: HttpSession, max_bytes: int, *, is_streamable: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self._session = session
        self._max_bytes = max_bytes
        self._is_streamable = is_streamable

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        await request.aread()  # that of a redirect has not been
        try:
            sent = await super().send(request, **{**options, "stream": True})
        except NOT_CONNECTED:
            if "last-event-id" in request.headers:  # it resumes a call that was taken, which must not pass for unsent
                raise httpx2.ReadError("the stream cannot be resumed", request=request) from None
            raise
        token = sent.request.headers.get("authorization", "").partition(" ")[2] if self.auth else ""
        headers = [(name, value) for name, value in sent.headers.multi_items() if name not in OF_THE_ENCODED_BODY]
        body = _Body(sent, self._session, self._max_bytes, token.encode())
        response = httpx2.Response(sent.status_code, headers=headers, stream=body, request=sent.request)
        response.next_request = sent.next_request
        if response.is_error or not options.get("stream"):
            await response.aread()
        if self._is_streamable and request.method == "POST":
            self._examine(request, response)
        return response

    def _examine(self, request: httpx2.Request, response: httpx2.Response) -> None:
        status, body = response.status_code, response.content.lower() if response.is_error else b""
        if "mcp-session-id" in request.headers:
            # The protocol says 404 for a session that is forgotten. Many servers say 400, which proves nothing.
            self._session.exists = True
            self._session.suspicions += status == 400 and (b"session" in body or b"not initialized" in body)
        has_own_words = b'"jsonrpc"' in body and status not in (401, 429)
        is_request = b'"id"' in request.content[:100]
        if response.is_error and status not in MEANT_FOR_THE_SDK and is_request and not has_own_words:
            raise StatusError(response)


class _Body(httpx2.AsyncByteStream):
    """Line by line, so that no escape is cut in two. A server that quotes its access token is not repeated."""

    def __init__(self, response: httpx2.Response, session: HttpSession, max_bytes: int, token: bytes) -> None:
        self._response = response
        self._session = session
        self._max_bytes = max_bytes
        self._token = token
        self._is_endless = response.headers.get("content-type", "").startswith("text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        unfinished = bytearray()
        async for chunk in self._response.aiter_bytes():
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._is_endless else 0
            if end:
                yield self._readable(bytes(unfinished + chunk[:end]))
                unfinished.clear()
            unfinished += chunk[end:]
            if len(unfinished) > self._max_bytes:
                raise TooLargeError("its answer is larger than the limit (limits.message_bytes)")
        yield self._readable(bytes(unfinished))

    async def aclose(self) -> None:
        await self._response.aclose()

    def _readable(self, lines: bytes) -> bytes:
        lines = lines.replace(self._token, HIDDEN.encode()) if self._token else lines
        return ESCAPE.sub(self._stand_in, lines) if b"\\ud" in lines or b"\\uD" in lines else lines

    def _stand_in(self, escape: re.Match[bytes]) -> bytes:
        self._session.has_stand_ins |= bool(escape[1])
        return b"\\ufdd0" + escape[1] if escape[1] else escape[0]
