"""Running the shadow pack so that no call waits for it."""

import asyncio
import io
import os
import pickle
import sys
from collections import Counter, deque
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import structlog

from foresign.config import Config
from foresign.errors import EngineDownError, ForesignError, StoreError
from foresign.gate.records import Draft
from foresign.gate.reload import POLL_SECONDS, QUIET_POLLS, Vet, fingerprint_of
from foresign.model.call import Ruling
from foresign.policy.source import read_source
from foresign.store import shadows
from foresign.store.batching import in_batches
from foresign.store.shadows import Findings
from foresign.store.store import Store, Urgency
from foresign.support.processes import Child
from foresign.workbench.shadow.messages import Loaded, Ruled

MAX_WAITING = 10_000
MAX_WAITING_BYTES = 32 * 1024 * 1024
BATCH = 128
ANSWER_SECONDS = 60
DRAIN_SECONDS = 10

logger = structlog.get_logger()


class Shadow:
    def __init__(self, config: Config, folder: Path, store: Store, vet: Vet) -> None:
        self._config, self._folder, self._store, self._vet = config, folder, store, vet
        self._process = _Process()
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
        if draft.call.dry_run or draft.stored:
            return
        if not draft.subject:
            self._skipped["it was refused before any rule was asked"] += 1
        elif len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
            self._skipped["calls came faster than the shadow pack could judge them"] += 1
        else:
            self._waiting.append(ruled := Ruled.of(draft, draft.subject, ruling))
            self._waiting_bytes += len(ruled.arguments)

    async def load(self) -> None:
        self._fingerprint = await asyncio.to_thread(fingerprint_of, self._folder)
        try:
            self._digest, problem = await self._load_if_sound()
        except EngineDownError as error:
            self._digest, problem = Loaded(problem=error.message)
        if problem:
            logger.error("the shadow pack cannot be loaded, and judges nothing", cause=problem)
        with suppress(StoreError):  # its first findings will note it
            await self._store.write(partial(shadows.note_loaded, digest=self._digest, problem=problem))

    async def _load_if_sound(self) -> Loaded:
        """A broken pack replaces a good one, as what the old one finds says nothing of the files."""
        try:
            await self._vet(source := await asyncio.to_thread(read_source, self._folder))
        except (ForesignError, OSError) as error:
            await self._process.ask((self._config, None))
            return Loaded(problem=str(error))
        loaded: Loaded = await self._process.ask((self._config, source))
        return loaded

    async def run(self) -> None:
        seen, quiet, clock = self._fingerprint, 0, asyncio.get_running_loop().time
        while self._waiting or not self._is_ending.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_ending.wait(), 0 if len(self._waiting) > BATCH else POLL_SECONDS)
            until = clock() + POLL_SECONDS
            await self._keep(await self._judge_some())
            while len(self._waiting) > BATCH and clock() < until:
                await self._keep(await self._judge_some())
            before, seen = seen, await asyncio.to_thread(fingerprint_of, self._folder)
            quiet = quiet + 1 if seen == before else 0
            if seen != self._fingerprint and quiet >= QUIET_POLLS:
                await self.load()

    async def finish(self, working: "asyncio.Task[None]") -> None:
        self._is_ending.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(working, DRAIN_SECONDS)
        await self._process.close()
        await self._keep(
            Findings(skipped=Counter({"the server stopped before the shadow pack reached it": len(self._waiting)}))
        )

    async def _judge_some(self) -> Findings:
        """A call leaves the queue only when it is accounted for."""
        if not self._waiting:
            return Findings()
        if not self._process.is_running:
            await self.load()
        batch = next(in_batches(((it, len(it.arguments)) for it in self._waiting), BATCH))
        try:
            found: Findings = await self._process.ask(batch)
        except EngineDownError as error:
            found = Findings(skipped=Counter({error.message: len(batch)}))
        for _ in range(found.judged + found.skipped.total()):
            self._waiting_bytes -= len(self._waiting.popleft().arguments)
        return found

    async def _keep(self, found: Findings) -> None:
        found.skipped, self._skipped = found.skipped + self._skipped, Counter()
        if not (found.judged or found.skipped):
            return
        try:
            await self._store.write(partial(shadows.add, digest=self._digest, found=found), Urgency.LATER)
        except StoreError:
            self._skipped += found.skipped + Counter({"its result could not be stored": found.judged})


class _Process:
    def __init__(self) -> None:
        self._child: Child | None = None
        self._thread = ThreadPoolExecutor(1, "shadow")  # the shared ones are for calls

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.running

    async def ask(self, question: object) -> Any:
        try:
            if not self.is_running:
                command = [sys.executable, "-P", "-m", f"{__package__}.judge"]
                self._child = Child(
                    command, env={**os.environ, "PYTHONPATH": ":".join(sys.path)}, cwd=Path.cwd(), pipes=True
                )
                answers, questions = (cast(io.RawIOBase, pipe) for pipe in self._child.pipes)
                self._pipes = io.BufferedReader(answers), io.BufferedWriter(questions)
            async with asyncio.timeout(ANSWER_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._thread, _exchange, question, *self._pipes)
        except BaseException as error:
            child, self._child = self._child, None
            if child:
                await child.stop()  # its answer to this question must never be taken for the next one's
            if isinstance(error, Exception):
                raise EngineDownError("the shadow pack's process ended or hung") from None
            raise

    async def close(self) -> None:
        if self._child:
            with suppress(OSError):
                self._pipes[1].close()
            await self._child.stop(patient=True)
        self._thread.shutdown(wait=False)


def _exchange(question: object, answers: IO[bytes], questions: IO[bytes]) -> Any:
    questions.write(pickle.dumps(question))
    questions.flush()
    return pickle.load(answers)  # noqa: S301
