"""JSON-RPC batches, which only 2025-03-26 allows. Each message is served in turn, as if it had come alone."""

from collections.abc import Awaitable, Callable

from starlette.datastructures import Headers
from starlette.types import Message, Send

from foresign.wire.requests import Batch

EVENTS = b"text/event-stream"


async def serve_batch(batch: Batch, serve: Callable[[bytes, Send], Awaitable[None]], send: Send) -> None:
    """The replies go out as one stream of events. With nothing to say, it is 202."""
    has_begun, is_stream, plain = False, False, bytearray()

    async def write(data: bytes) -> None:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", EVENTS)]})
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async def take(part: Message) -> None:
        nonlocal is_stream
        if "status" in part:
            is_stream = Headers(raw=part.get("headers", [])).get("content-type", "").startswith(EVENTS.decode())
        elif is_stream:
            await write(part.get("body", b""))
        else:
            plain.extend(part.get("body", b""))

    for message in batch.texts:
        await serve(message, take)
        if plain:
            await write(b"event: message\ndata: %s\n\n" % plain)
            plain.clear()
    if not has_begun:
        await send({"type": "http.response.start", "status": 202, "headers": []})
    await send({"type": "http.response.body"})
