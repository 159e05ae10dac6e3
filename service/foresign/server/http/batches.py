"""JSON-RPC batches, which only 2025-03-26 allows. Each message is served as if it had come alone."""

import asyncio
from collections.abc import Awaitable, Callable

from mcp_types import INTERNAL_ERROR
from starlette.datastructures import Headers
from starlette.types import Message, Send

from foresign.model.text import to_json
from foresign.support.jsonrpc.lines import EDGE_BYTES, Unreadable, parse
from foresign.support.jsonrpc.requests import Batch

EVENTS = b"text/event-stream"


async def serve_batch(batch: Batch, serve: Callable[[bytes, Send], Awaitable[None]], send: Send) -> None:
    """The replies go out as one stream of events. With nothing to say, it is 202."""
    has_begun = False

    async def write(data: bytes) -> None:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", EVENTS)]})
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async def serve_one(message: bytes) -> None:
        is_stream, plain = False, bytearray()

        async def take(part: Message) -> None:
            nonlocal is_stream
            if "status" in part:
                is_stream = Headers(raw=part.get("headers", [])).get("content-type", "").startswith(EVENTS.decode())
            elif is_stream:
                await write(part.get("body", b""))
            else:
                plain.extend(part.get("body", b""))

        await serve(message, take)
        if plain:
            await write(b"event: message\ndata: %s\n\n" % _as_reply(bytes(plain), message))

    await asyncio.gather(*map(serve_one, batch.texts))
    if not has_begun:
        await send({"type": "http.response.start", "status": 202, "headers": []})
    await send({"type": "http.response.body"})


def _as_reply(body: bytes, request: bytes) -> bytes:
    """A refusal, as for the rate, has no HTTP status of its own here, so it must name its request."""
    if not body.startswith(b'{"error":"'):
        return body
    request_id = Unreadable.from_edges("", request[:EDGE_BYTES], request[-EDGE_BYTES:]).id
    error = {"code": INTERNAL_ERROR, "message": parse(body)["error_description"]}
    return to_json({"jsonrpc": "2.0", "id": request_id, "error": error}).encode()
