"""Child processes that do not outlive Foresign."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

PR_SET_PDEATHSIG = 1
GRACE_SECONDS = 1.0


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

    @property
    def pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        """Its output and its input."""
        return cast(IO[bytes], self.process.stdout), cast(IO[bytes], self.process.stdin)

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    async def exited(self) -> None:
        """Return a moment after it has exited, so that its last output has been read."""
        while self.running:  # noqa: ASYNC110 - no portable way to wait on a process that the loop did not start
            await asyncio.sleep(0.25)
        await asyncio.sleep(0.25)

    async def stop(self, *, patient: bool = False) -> None:
        """End the group. `patient` first lets it act on its closed input, then on SIGTERM."""
        try:
            if patient:
                await self._wait(GRACE_SECONDS)
                self._signal(signal.SIGTERM)
                await self._wait(GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
        await self._wait(GRACE_SECONDS)

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    async def _wait(self, seconds: float) -> None:
        for _ in range(round(seconds / 0.01)):
            if not self.running:
                return
            await asyncio.sleep(0.01)
