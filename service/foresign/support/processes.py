"""Child processes that do not outlive Foresign."""

import asyncio
import ctypes
import io
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any, cast

PR_SET_PDEATHSIG = 1
GRACE_SECONDS = 1.0
START_SECONDS = 30


class Child:
    """A process in a group of its own, so that whatever it starts ends with it."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path,
        pipes: bool = False,
        stderr: IO[bytes] | None = None,
    ) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        stream = subprocess.PIPE if pipes else subprocess.DEVNULL
        self.process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=stream,
            stdout=stream,
            stderr=stderr,
            bufsize=0,
            start_new_session=True,
            # Linux ends the child even when Foresign is killed outright.
            preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
        )
        self._exit_code: Future[int] = Future()
        self._exit_code.set_running_or_notify_cancel()  # so that a waiter who gives up cannot cancel it
        Thread(target=lambda: self._exit_code.set_result(self.process.wait()), daemon=True).start()

    @property
    def pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        """Its output and its input."""
        return cast(IO[bytes], self.process.stdout), cast(IO[bytes], self.process.stdin)

    @property
    def running(self) -> bool:
        return not self._exit_code.done()

    async def exited(self) -> None:
        """Return a moment after it has exited, so that its last output has been read."""
        await asyncio.wrap_future(self._exit_code)
        await asyncio.sleep(0.25)

    async def stop(self, *, patient: bool = False) -> None:
        """End the group. `patient` first lets it act on its closed input, then on SIGTERM."""
        try:
            if patient:
                await self._give_time_to_exit()
                self._signal(signal.SIGTERM)
                await self._give_time_to_exit()
        finally:
            self._signal(signal.SIGKILL)
        await self._give_time_to_exit()

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    async def _give_time_to_exit(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._exit_code), GRACE_SECONDS)


class Worker:
    """One of Foresign's modules, run as a child that answers one question at a time with `serve`.

    It is started by the first question, and by the next one after it has failed.
    """

    def __init__(self, module: str, *, timeout: float, env: Mapping[str, str], cwd: Path) -> None:
        self._module, self._timeout, self._env, self._cwd = module, timeout, env, cwd
        self._child: Child | None = None
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, module)  # the shared ones are for calls

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    async def ask(self, *question: object) -> Any:
        """Raises `ChildProcessError` if the child ends or hangs."""
        async with self._turn:
            try:
                if not self.running:
                    await self._start()
                return await self._within(self._timeout, _exchange, question, self._questions, self._answers)
            except BaseException as error:
                child, self._child = self._child, None
                if child:
                    await child.stop()  # its answer to this question must never be taken for the next one's
                if isinstance(error, Exception):
                    raise ChildProcessError(f"{self._module} ended or hung") from error
                raise

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.pipes[1].close()
            await child.stop(patient=True)

    async def _start(self) -> None:
        command, env = [sys.executable, "-P", "-m", self._module], {**self._env, "PYTHONPATH": ":".join(sys.path)}
        self._child = Child(command, env=env, cwd=self._cwd, pipes=True)
        answers, questions = (cast(io.RawIOBase, pipe) for pipe in self._child.pipes)
        self._answers, self._questions = io.BufferedReader(answers), io.BufferedWriter(questions)
        await self._within(max(START_SECONDS, self._timeout), pickle.load, self._answers)

    async def _within(self, seconds: float, function: Callable[..., Any], *arguments: object) -> Any:
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


async def serve(answer: Callable[..., Awaitable[object]]) -> None:
    """The child's side of a `Worker`. It returns when Foresign has no more questions."""
    reply: object = "ready"
    with suppress(EOFError, BrokenPipeError):
        while True:
            question = await asyncio.to_thread(_exchange, reply, sys.stdout.buffer, sys.stdin.buffer)
            reply = await answer(*question)


def _exchange(message: object, outgoing: IO[bytes], incoming: IO[bytes]) -> Any:
    outgoing.write(pickle.dumps(message))
    outgoing.flush()
    return pickle.load(incoming)  # noqa: S301 - both ends are Foresign
