"""Running the shadow pack so that no call waits for it."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from foresign.aside import Aside
from foresign.config import Config
from foresign.errors import StoreError
from foresign.gate.keeper import POLL_SECONDS, QUIET_POLLS, fingerprint_of
from foresign.gate.records import Draft
from foresign.model.call import Ruling
from foresign.store import shadows
from foresign.store.shadows import Findings
from foresign.store.store import Store, Urgency
from foresign.workbench.shadow.judge import Judge, Ruled

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 32 * 1024 * 1024
REST = 3
"""So many times as long as it has just computed, since it shares the interpreter with the calls."""
STORE_SECONDS = 0.5
DRAIN_SECONDS = 10


@asynccontextmanager
async def shadowing(config: Config, folder: Path, store: Store, aside: Aside) -> AsyncIterator["Shadow"]:
    shadow = Shadow(config, folder, store, aside)
    await shadow.load()
    working = asyncio.create_task(shadow.run())
    try:
        yield shadow
    finally:
        await shadow.finish(working)


class Shadow:
    def __init__(self, config: Config, folder: Path, store: Store, aside: Aside) -> None:
        self._folder, self._store, self._aside = folder, store, aside
        self._judge = Judge(config, folder)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="shadow", daemon=True).start()
        self._waiting: deque[Ruled] = deque()
        self._waiting_bytes = 0
        self._skipped: Counter[str] = Counter()
        self._found = Findings()
        self._is_ending = asyncio.Event()
        self._loaded: object = None

    def offer(self, draft: Draft, ruling: Ruling) -> None:
        if draft.call.dry_run or draft.stored or ruling.record is None:
            return
        if not draft.subject:
            self._skipped["it was refused before any rule was asked"] += 1
        elif len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
            self._skipped["calls came faster than the shadow pack could judge them"] += 1
        else:
            self._waiting.append(ruled := Ruled.of(draft, draft.subject, ruling))
            self._waiting_bytes += ruled.size

    async def load(self) -> None:
        await self._keep()
        self._loaded = await asyncio.to_thread(fingerprint_of, self._folder)
        await self._apart(self._judge.load())
        noting = partial(shadows.note_loaded, digest=self._judge.digest, problem=self._judge.problem)
        with suppress(StoreError):  # its first findings will note it
            await self._store.write(noting)

    async def run(self) -> None:
        seen, quiet = self._loaded, 0
        while not self._is_ending.is_set() or self._waiting:
            await self._work_for(STORE_SECONDS)
            await self._keep()
            await self._rest(0 if self._waiting else POLL_SECONDS)
            before, seen = seen, await asyncio.to_thread(fingerprint_of, self._folder)
            quiet = quiet + 1 if seen == before else 0
            if seen != self._loaded and quiet >= QUIET_POLLS:
                await self.load()

    async def finish(self, working: "asyncio.Task[None]") -> None:
        self._is_ending.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(working, DRAIN_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._apart(self._judge.close()), DRAIN_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._skipped["the server stopped before the shadow pack reached it"] += len(self._waiting)
        await self._keep()

    async def _work_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._waiting and (started := time.monotonic()) < until:
            await self._apart(self._judge.judge_some(self._waiting, self._found))
            await self._rest(min(REST * (time.monotonic() - started), DRAIN_SECONDS))
        self._waiting_bytes = sum(it.size for it in self._waiting)

    async def _keep(self) -> None:
        found, self._found = self._found, Findings()
        found.skipped, self._skipped = found.skipped + self._skipped, Counter()
        if not (found.judged or found.skipped):
            return
        try:
            await self._store.write(partial(shadows.add, digest=self._judge.digest, found=found), Urgency.LATER)
        except StoreError:
            self._skipped += found.skipped + Counter({"its result could not be stored": found.judged})

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_ending.wait(), seconds)

    async def _apart(self, work: Coroutine[Any, Any, None]) -> None:
        await self._aside.giving_way(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop)))

    def _run_loop(self) -> None:
        self._loop.run_forever()
        self._loop.close()
