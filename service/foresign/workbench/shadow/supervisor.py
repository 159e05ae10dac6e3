"""Running the shadow pack so that no call waits for it."""

import asyncio
import os
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import structlog

from foresign.config import Config
from foresign.errors import ForesignError, StoreError
from foresign.gate.records import Draft, Purpose
from foresign.gate.reload import POLL_SECONDS, QUIET_POLLS, Vet, fingerprint_of
from foresign.model.call import Ruling
from foresign.policy.source import read_source
from foresign.store.batching import in_batches
from foresign.store.store import Store, Urgency
from foresign.support.processes import Worker
from foresign.workbench.shadow import findings
from foresign.workbench.shadow.findings import Findings
from foresign.workbench.shadow.messages import Loaded, Ruled

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 32 * 1024 * 1024
BATCH = 128
ANSWER_SECONDS = 60
DRAIN_SECONDS = 10
PROCESS_FAILED = "the shadow pack's process ended or hung"

logger = structlog.get_logger()


class Shadow:
    def __init__(self, config: Config, folder: Path, store: Store, vet: Vet) -> None:
        self._config, self._folder, self._store, self._vet = config, folder, store, vet
        self._worker = Worker(f"{__package__}.judge", timeout=ANSWER_SECONDS, env=os.environ, cwd=Path.cwd())
        self._digest = ""
        self._fingerprint: object = None
        self._waiting: deque[Ruled] = deque()
        self._waiting_bytes = 0
        self._skipped: Counter[str] = Counter()
        self._is_ending = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.load()
        working = asyncio.create_task(self.run())
        try:
            yield
        finally:
            await self.finish(working)

    def offer(self, draft: Draft, ruling: Ruling) -> None:
        if draft.judgement.call.dry_run or draft.purpose is Purpose.STORED_RESULT:
            return
        if not draft.judgement.context:
            self._skipped["it was refused before any rule was asked"] += 1
        elif len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
            self._skipped["calls came faster than the shadow pack could judge them"] += 1
        else:
            self._waiting.append(ruled := Ruled.of(draft, draft.judgement.context, ruling))
            self._waiting_bytes += len(ruled.arguments)

    async def load(self) -> None:
        self._fingerprint = await asyncio.to_thread(fingerprint_of, self._folder)
        try:
            self._digest, problem = await self._load_if_sound()
        except ChildProcessError:
            self._digest, problem = Loaded(problem=PROCESS_FAILED)
        if problem:
            logger.error("the shadow pack cannot be loaded, and judges nothing", cause=problem)
        with suppress(StoreError):  # its first findings will note it
            await self._store.write(partial(findings.note_loaded, digest=self._digest, problem=problem))

    async def _load_if_sound(self) -> Loaded:
        """A broken pack replaces a good one, as what the old one finds says nothing of the files."""
        try:
            await self._vet(source := await asyncio.to_thread(read_source, self._folder))
        except (ForesignError, OSError) as error:
            await self._worker.ask("load", self._config, None)
            return Loaded(problem=str(error))
        loaded: Loaded = await self._worker.ask("load", self._config, source)
        return loaded

    async def run(self) -> None:
        seen, quiet, clock = self._fingerprint, 0, asyncio.get_running_loop().time
        while self._waiting or not self._is_ending.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_ending.wait(), 0 if len(self._waiting) > BATCH else POLL_SECONDS)
            until = clock() + POLL_SECONDS
            await self._save(await self._judge_some())
            while len(self._waiting) > BATCH and clock() < until:
                await self._save(await self._judge_some())
            before, seen = seen, await asyncio.to_thread(fingerprint_of, self._folder)
            quiet = quiet + 1 if seen == before else 0
            if seen != self._fingerprint and quiet >= QUIET_POLLS:
                await self.load()

    async def finish(self, working: "asyncio.Task[None]") -> None:
        self._is_ending.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(working, DRAIN_SECONDS)
        await self._worker.close()
        await self._save(
            Findings(skipped=Counter({"the server stopped before the shadow pack reached it": len(self._waiting)}))
        )

    async def _judge_some(self) -> Findings:
        """A call leaves the queue only when it is accounted for."""
        if not self._waiting:
            return Findings()
        if not self._worker.running:
            await self.load()
        batch = next(in_batches(((ruled, len(ruled.arguments)) for ruled in self._waiting), BATCH))
        try:
            found: Findings = await self._worker.ask("judge_some", batch)
        except ChildProcessError:
            found = Findings(skipped=Counter({PROCESS_FAILED: len(batch)}))
        for _ in range(found.judged + found.skipped.total()):
            self._waiting_bytes -= len(self._waiting.popleft().arguments)
        return found

    async def _save(self, found: Findings) -> None:
        found.skipped, self._skipped = found.skipped + self._skipped, Counter()
        if not (found.judged or found.skipped):
            return
        try:
            await self._store.write(partial(findings.add, digest=self._digest, found=found), Urgency.LATER)
        except StoreError:
            self._skipped += found.skipped + Counter({"its result could not be stored": found.judged})
