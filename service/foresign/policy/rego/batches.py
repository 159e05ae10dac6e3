"""Questions that arrive together go to OPA together, as a request costs it several times what a decision does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from foresign.errors import EngineError
from foresign.model.text import JsonObject

MAX_BATCH = 32
TIMEOUT_SECONDS = 0.05


class Batches:
    def __init__(self, ask_all: Callable[[list[JsonObject]], Awaitable[list[JsonObject]]]) -> None:
        self._ask_all = ask_all
        self._waiting: list[tuple[JsonObject, asyncio.Future[JsonObject | None]]] = []
        self._asking: set[asyncio.Task[None]] = set()

    def answer(self, document: JsonObject) -> "asyncio.Future[JsonObject | None]":
        """None means that it must be asked alone. So one question's error or slowness never becomes another's."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._send)
        self._waiting.append((document, answer := loop.create_future()))
        return answer

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, []
        for start in range(0, len(waiting), MAX_BATCH):
            self._asking.add(task := asyncio.create_task(self._ask(waiting[start : start + MAX_BATCH])))
            task.add_done_callback(self._asking.discard)

    async def _ask(self, batch: "list[tuple[JsonObject, asyncio.Future[JsonObject | None]]]") -> None:
        answers: list[JsonObject] = []
        try:
            if len(batch) > 1:
                with suppress(EngineError, TimeoutError):
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        answers = await self._ask_all([document for document, _ in batch])
        finally:
            for position, (_, future) in enumerate(batch):
                if not future.done():
                    future.set_result(answers[position] if len(answers) == len(batch) else None)
