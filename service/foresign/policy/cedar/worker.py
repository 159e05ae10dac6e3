"""Cedar in a process of its own, for large questions. cedarpy holds the GIL, so a thread would stall every caller."""

import asyncio
import io
import json
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import cedarpy

from foresign.errors import EngineDownError
from foresign.support.processes import Child

START_SECONDS = 30

Answer = tuple[list[str], list[str]]
"""The policies that matched, and the errors."""


def evaluate(request: dict[str, Any], policies: cedarpy.PolicySet, entities: cedarpy.Entities | str) -> Answer:
    answer = cedarpy.is_authorized(request, policies, entities)
    undecided = ["no decision"] if answer.decision is cedarpy.Decision.NoDecision else []
    return answer.diagnostics.reasons, answer.diagnostics.errors or undecided


class Worker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._child: Child | None = None
        self._turn = asyncio.Lock()

    async def evaluate(self, request: dict[str, Any], policies: str, entities: str) -> Answer:
        async with self._turn:
            try:
                if self._child is None or not self._child.running:
                    command = [sys.executable, "-P", "-m", __name__]
                    self._child = Child(command, env={"PYTHONPATH": ":".join(sys.path)}, cwd=Path("/"), pipes=True)
                    output, questions = (cast(io.RawIOBase, pipe) for pipe in self._child.pipes)
                    self._replies, self._questions = io.BufferedReader(output), io.BufferedWriter(questions)
                    async with asyncio.timeout(START_SECONDS):
                        await asyncio.to_thread(self._replies.readline)
                async with asyncio.timeout(self._timeout):
                    reasons, errors = await asyncio.to_thread(self._exchange, [request, policies, entities])
                return reasons, errors
            except BaseException as error:
                await self.close()  # its answer to this question must never be taken for the next one's
                if isinstance(error, OSError | ValueError):
                    raise EngineDownError(f"Cedar did not answer within {self._timeout:g} s (policy.timeout)") from None
                raise

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.stop()

    def _exchange(self, question: list[Any]) -> Any:
        replies, questions = self._replies, self._questions
        questions.write(json.dumps(question).encode() + b"\n")
        questions.flush()
        return json.loads(replies.readline())


def _serve() -> None:
    parsed = lru_cache(maxsize=64)(cedarpy.PolicySet.from_str)
    print(flush=True)
    for request, policies, entities in map(json.loads, sys.stdin):
        print(json.dumps(evaluate(request, parsed(policies), entities)), flush=True)


if __name__ == "__main__":
    _serve()
