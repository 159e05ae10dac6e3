"""Notifications for a client that may read them slowly, or not at all."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

import structlog

MAX_BYTES = 4 * 1024 * 1024
ENTRY_BYTES = 256

logger = structlog.get_logger()


class Backlog:
    """Sends them in order. Past its limit the oldest go, as an upstream that all callers share cannot wait."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], Awaitable[None]], int]] = deque()
        self._bytes = 0
        self._dropped = 0
        self._sending: asyncio.Task[None] | None = None

    def add(self, send: Callable[[], Awaitable[None]], size: int) -> None:
        self._waiting.append((send, size + ENTRY_BYTES))
        self._bytes += size + ENTRY_BYTES
        while self._bytes > MAX_BYTES and len(self._waiting) > 1:
            self._bytes -= self._waiting.popleft()[1]
            self._dropped += 1
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def drain(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        if self._dropped:
            logger.warning("a client was not reading, and missed some notifications", dropped=self._dropped)

    async def _send_all(self) -> None:
        while self._waiting:
            send, size = self._waiting.popleft()
            self._bytes -= size
            await send()
