"""Closing, as `unknown`, the calls whose outcome nobody is going to record; and clearing away what has expired."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import count

from sqlalchemy import Connection, select

from foresign.errors import StoreError
from foresign.store import clock_trail, grants, permits, processes
from foresign.store.expiry import clear_expired
from foresign.store.log import HEAD, Transaction
from foresign.store.records import Entry
from foresign.store.store import Store

TICK_SECONDS = 1
TICKS_BETWEEN_OWN_SWEEPS = 5
TICKS_BETWEEN_CLEARINGS = 60


class Cleanup:
    def __init__(self, store: Store, process: str, unfinished: Collection[str]) -> None:
        self._store = store
        self._database = store.log.database
        self._process = process
        self._unfinished = unfinished
        self._scanned = self._open_from = 0
        self._open: list[Entry] = []
        self._absent_since: dict[str, float] = {}

    async def start(self) -> None:
        """Before the first call, so that whoever finds this process dead knows where to look."""

        def register(transaction: Transaction) -> int:
            clock_trail.follow(transaction)
            processes.register(transaction, self._process, transaction.tree.size)
            return transaction.tree.size

        await asyncio.to_thread(self._database.be_present, self._process)
        self._scanned = self._open_from = await self._store.write(register)

    async def run(self) -> None:
        for tick in count():
            try:
                await self._sweep_others()
                while calls := await self._store.read(partial(permits.overdue, now=self._store.log.clock())):
                    await self._store.write(partial(permits.close, calls=calls))
                if await self._store.read(partial(grants.any_expired, now=self._store.log.clock())):
                    await self._store.write(grants.end_expired)
                if tick % TICKS_BETWEEN_OWN_SWEEPS == 0:
                    await self._sweep_own()
                if tick % TICKS_BETWEEN_CLEARINGS == 0:
                    await clear_expired(self._store)
            except (StoreError, OSError):
                self._absent_since.clear()  # the others may not have reached the database either
            await asyncio.sleep(TICK_SECONDS)

    async def close(self) -> None:
        with suppress(StoreError):  # then the next process does it
            await self._store.write(lambda _: None)  # outcomes that are still queued come first
            await self._retire(self._process, self._open_from)

    async def _sweep_others(self) -> None:
        def look() -> tuple[dict[str, int], list[str]]:
            self._database.be_present(self._process)
            with self._database.reading() as connection:
                known = processes.registered(connection)
            return known, [
                process for process in known if process != self._process and not self._database.is_present(process)
            ]

        known, absent = await asyncio.to_thread(look)
        if self._process not in known:
            await self._store.write(partial(processes.register, process=self._process, open_from=self._open_from))
        now, patience = time.monotonic(), self._database.absence_seconds
        self._absent_since = {process: self._absent_since.get(process, now) for process in absent}
        for process, since in self._absent_since.items():
            if now - since >= patience:
                await self._retire(process, known[process])

    async def _sweep_own(self) -> None:
        """A commit can succeed without this process hearing so. Such a call was never sent, but who can tell?"""

        def look(connection: Connection) -> tuple[int, list[Entry]]:
            size = connection.execute(select(HEAD.c.size)).scalar_one()
            return size, processes.open_calls(connection, self._process, self._scanned)

        size, found = await self._store.read(look)
        still_open = [entry for entry in (*self._open, *found) if entry.body["call"] in self._unfinished]
        ended = [entry.body for entry in (*self._open, *found) if entry.body["call"] not in self._unfinished]
        open_from = min([size, *(entry.index for entry in still_open)])

        def job(transaction: Transaction) -> None:
            processes.close_as_unknown(transaction, ended)
            processes.register(transaction, self._process, open_from)

        if ended or open_from != self._open_from:
            await self._store.write(job)
        self._scanned, self._open, self._open_from = size, still_open, open_from

    async def _retire(self, process: str, open_from: int) -> None:
        left_open = await self._store.read(partial(processes.open_calls, process=process, start=open_from))

        def job(transaction: Transaction) -> None:
            processes.close_as_unknown(transaction, [entry.body for entry in left_open])
            processes.retire(transaction, process)

        await self._store.write(job)
