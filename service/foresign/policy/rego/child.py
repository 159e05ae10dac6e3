"""An OPA process that serves one pack for its whole life.

It listens on a Unix socket in an owner-only folder, has an empty environment, and answers only the gate's
questions, asked with a token. Nobody can change its policy, Foresign included: a new pack gets a new process.
"""

import asyncio
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import structlog

from foresign.errors import EngineDownError, EngineError, ForesignError
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.rego.client import OpaClient
from foresign.policy.rego.compiler import workspace
from foresign.policy.rego.modules import GATE_FILE, GATE_PACKAGE, Modules
from foresign.support.processes import Child

START_SECONDS = 60
CHECK_SECONDS = 0.5
MAX_BATCH = 32
BATCH_SECONDS = 0.05

REQUESTS = ("GET health", "POST v1/compile", *(f"POST v1/data/{GATE_PACKAGE}/{rule}" for rule in ("answer", "answers")))
AUTHORISATION = """package system.authz

default allow := false

allow if {
	input.identity == "%s"
	concat(" ", [input.method, concat("/", input.path)]) in %s
}
"""

logger = structlog.get_logger()


class OpaChild:
    def __init__(self, opa: Path, modules: Modules, timeout: float) -> None:
        self._opa = opa
        self._modules = modules
        self._timeout = timeout
        self._batches = Batches(lambda documents: self.client.answers(documents))
        self._files = ExitStack()
        self._child: Child | None = None
        self._client: OpaClient | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._launch()
        self._supervisor = asyncio.create_task(self._supervise())

    async def _launch(self) -> None:
        """Compile the pack under the restricted built-ins, then serve exactly the files that were compiled."""
        await self._stop()
        token = secrets.token_hex(16)
        files = {**self._modules.files, GATE_FILE: self._modules.gate_module}
        files["foresign_authz.rego"] = AUTHORISATION % (token, to_json(REQUESTS))
        copy = self._files.enter_context(workspace(self._opa, self._modules.source.folder, files))
        if faults := await copy.check():
            raise faults[0]
        self._modules.require_a_decision()
        socket, log = copy.folder / "opa.sock", copy.folder / "stderr"
        command = [str(self._opa), "run", "--server", "--skip-version-check", "--log-level", "error"]
        command += ["--addr", "unix://opa.sock", "--unix-socket-perm", "600"]
        command += ["--authentication", "token", "--authorization", "basic", "modules"]
        with log.open("wb") as stderr:
            self._child = Child(command, env={}, cwd=copy.folder, stderr=stderr)
        self._client = OpaClient("http://opa", timeout=self._timeout, token=token, socket=str(socket))
        deadline = time.monotonic() + START_SECONDS
        while not await self.is_healthy():
            if not self._child.running or time.monotonic() > deadline:
                raise EngineError(f"OPA did not start: {shorten(log.read_text().strip()) or 'it gave no reason'}")
            await asyncio.sleep(0.01)
        shutil.rmtree(copy.folder / "modules")  # the token now exists only in the two processes

    @property
    def client(self) -> OpaClient:
        if self._client is None:
            raise EngineDownError("OPA has stopped and is being restarted")
        return self._client

    async def answer(self, document: JsonObject) -> JsonObject | None:
        return await self._batches.answer(document) or await self.client.answer(document)

    async def close(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
        await self._stop()

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            # Asked twice, since one time-out may only mean that this process was busy.
            if await self.is_healthy() or await self.is_healthy():
                continue
            logger.warning("OPA has died or hangs; restarting it")
            try:
                await self._launch()
            except (ForesignError, OSError) as error:
                logger.error("OPA could not be restarted", cause=str(error))

    async def is_healthy(self) -> bool:
        return self._client is not None and await self._client.is_healthy()

    async def _stop(self) -> None:
        child, client, self._child, self._client = self._child, self._client, None, None
        if child:
            await child.stop()
        if client:
            await client.close()
        self._files.close()


class OpaOnDemand(OpaChild):
    """It is compiled at once, but runs only from its first question on: most of a company's layers are for others."""

    def __init__(self, opa: Path, modules: Modules, timeout: float) -> None:
        super().__init__(opa, modules, timeout)
        self._waking = asyncio.Lock()
        self._is_closed = False

    async def start(self) -> None:
        with workspace(self._opa, self._modules.source.folder, self._modules.files) as copy:
            if faults := await copy.check():
                raise faults[0]
        self._modules.require_a_decision()

    async def wake(self) -> None:
        async with self._waking:
            if self._supervisor or self._is_closed:
                return
            try:
                await super().start()
            except (ForesignError, OSError) as error:
                await self._stop()
                raise EngineDownError(f"OPA could not be started: {error}") from None

    async def answer(self, document: JsonObject) -> JsonObject | None:
        await self.wake()
        return await super().answer(document)

    async def is_healthy(self) -> bool:
        is_asleep = not (self._supervisor or self._child)
        return is_asleep or await super().is_healthy()

    async def close(self) -> None:
        async with self._waking:
            self._is_closed = True
            await super().close()


class Batches:
    """Questions that arrive together go to OPA together, as a request costs several times what a decision does."""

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
                    async with asyncio.timeout(BATCH_SECONDS):
                        answers = await self._ask_all([document for document, _ in batch])
        finally:
            for position, (_, future) in enumerate(batch):
                if not future.done():
                    future.set_result(answers[position] if len(answers) == len(batch) else None)
