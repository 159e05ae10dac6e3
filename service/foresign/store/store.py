"""The store as asynchronous code uses it: reads off the event loop, and group commit."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from queue import SimpleQueue
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from foresign.errors import ForesignError, StoreError
from foresign.store.database import RejectedRowError, WouldWaitError
from foresign.store.log import READ_REVISION, Job, Log
from foresign.support.telemetry import describe_bug

T = TypeVar("T")
Queued = tuple[Job[Any], "asyncio.Future[Any]"]

MAX_BATCH = 256
MAX_QUEUED = 10_000
HOLD_SECONDS = 0.005
TIMEOUT_SECONDS = 15
QUICK_SECONDS = 0.05

logger = structlog.get_logger()


class Urgency(Enum):
    """Jobs commit in the order that they were queued, whatever their urgency."""

    LATER = auto()
    """It rides with the next commit, or goes by itself a few milliseconds later."""
    NOW = auto()
    ALONE = auto()
    """Nothing else is under way, so the loop commits it itself: waking a thread, and being woken, can take longer."""


class Store:
    """One thread commits whatever has queued up since its last commit, so that callers share a disk sync."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[list[Queued] | None] = SimpleQueue()
        self._held: list[Queued] = []
        self._handed_over = 0
        self._timer: asyncio.TimerHandle | None = None
        self._due: Urgency | None = None
        self._last_commit_seconds = math.inf
        self._closed = False
        self._thread = threading.Thread(target=self._commit_until_closed, name="log-writer", daemon=True)
        self._thread.start()

    async def read(self, query: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.log.database.reading() as connection:
                return query(connection)

        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.to_thread(run)
        except TimeoutError:
            raise StoreError(f"{self.log.database.name}: no answer within {TIMEOUT_SECONDS} s") from None

    async def revision(self) -> int:
        revision: int | None = self.log.database.peek(READ_REVISION)
        return (
            await self.read(lambda connection: connection.execute(READ_REVISION).scalar_one())
            if revision is None
            else revision
        )

    def write(self, job: Job[T], urgency: Urgency = Urgency.NOW) -> "asyncio.Future[T]":
        """Queue a job. The future resolves once it is on disk; cancelling the future does not withdraw it."""
        future: asyncio.Future[T] = self._loop.create_future()
        if self._closed:
            future.set_exception(StoreError("Foresign is shutting down"))
        elif self._handed_over + len(self._held) >= MAX_QUEUED:
            future.set_exception(StoreError(f"more than the limit of {MAX_QUEUED} writes are waiting for the database"))
        else:
            self._held.append((job, future))
            if urgency is Urgency.LATER:
                self._timer = self._timer or self._loop.call_later(HOLD_SECONDS, self._hand_over)
            elif self._due:
                self._due = Urgency.NOW
            else:
                self._due = urgency
                self._loop.call_soon(self._hand_over)  # so that calls which arrived together commit together
        return future

    def write_soon(self, job: Job[Any]) -> None:
        """Queue a job that nobody waits for."""
        self.write(job).add_done_callback(_report_failure)

    async def close(self) -> None:
        """Commit what is queued, and stop."""
        self._hand_over()
        self._closed = True
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join)

    def _hand_over(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, is_alone = self._held, self._due is Urgency.ALONE and not self._handed_over
        self._held, self._timer, self._due = [], None, None
        self._handed_over += len(held)
        if is_alone and self._last_commit_seconds < QUICK_SECONDS:
            results = self._commit([job for job, _ in held], wait=False)
            if not isinstance(results[0], WouldWaitError):
                return self._resolve(held, results)
        return self._queue.put(held) if held else None

    def _commit_until_closed(self) -> None:
        while (batch := self._queue.get()) is not None:
            while len(batch) < MAX_BATCH and not self._queue.empty():
                if (more := self._queue.get()) is None:
                    self._queue.put(None)
                    break
                batch += more
            self._loop.call_soon_threadsafe(self._resolve, batch, self._commit([job for job, _ in batch]))

    def _commit(self, jobs: list[Job[Any]], *, wait: bool = True) -> list[Any]:
        """Return each job's result or exception."""
        started = time.perf_counter()
        try:
            results = self.log.write_all(jobs, wait=wait)
        except Exception as error:
            if isinstance(error, StoreError) and not isinstance(error, RejectedRowError):
                return [error] * len(jobs)
            if len(jobs) > 1:  # one job's fault must not fail its neighbours
                return [self._commit([job])[0] for job in jobs]
            if isinstance(error, ForesignError):
                return [error]
            logger.error("a write failed unexpectedly", **describe_bug(error))
            return [StoreError("an internal error stopped the write")]
        self._last_commit_seconds = time.perf_counter() - started
        return results

    def _resolve(self, batch: list[Queued], results: list[Any]) -> None:
        self._handed_over -= len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def _report_failure(future: "asyncio.Future[Any]") -> None:
    if error := future.exception():
        logger.error("a record could not be written", cause=str(error))
