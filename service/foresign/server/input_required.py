"""Questions to a 2026-07-28 client, which answers by repeating its request.

The call stays parked in this process between rounds, so it is judged, approved and sent once. The state that the
client echoes is a random key that works once, for the same principal and the same request. Answers that
come without such a key were never asked for, and are dropped.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, LOG_LEVEL_META_KEY

from foresign.model.call import Channel
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.server.channel import ANSWER_SECONDS, ClientChannel, Context, Peer

Work = Callable[[Channel], Coroutine[Any, Any, JsonObject]]
Questions = dict[str, JsonObject]

ROUND_FIELDS = ("_meta", "inputResponses", "requestState")


class ParkingChannel(ClientChannel):
    def __init__(self, context: Context, client: object) -> None:
        super().__init__(context, Peer(), client)
        self.log_level = (context.params or {}).get("_meta", {}).get(LOG_LEVEL_META_KEY)
        self.events: asyncio.Queue[tuple[Questions, asyncio.Future[Questions]] | None] = asyncio.Queue()
        """A question to put, or None once the work has finished."""

    async def ask(self, questions: Questions) -> Questions:
        for question in questions.values():
            self.check_offered(question)
        answers: asyncio.Future[Questions] = asyncio.get_running_loop().create_future()
        self.events.put_nowait((questions, answers))
        return await answers


@dataclass(frozen=True)
class _Parked:
    request: object
    task: "asyncio.Task[JsonObject]"
    channel: ParkingChannel
    answers: "asyncio.Future[Questions]"
    expiry: asyncio.TimerHandle


class InputRounds:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}

    async def run(self, context: Context, caller: Caller, client: object, work: Work) -> JsonObject:
        params = context.params or {}
        request = (
            caller.principal.id,
            context.method,
            {name: it for name, it in params.items() if name not in ROUND_FIELDS},
        )
        if (state := params.get("requestState")) is None:
            channel = ParkingChannel(context, client)
            task = asyncio.create_task(work(channel))
            task.add_done_callback(lambda _: channel.events.put_nowait(None))
        else:
            task, channel = self._resume(state, request, params.get("inputResponses") or {})
            channel.context = context
        try:
            event = await channel.events.get()
        except asyncio.CancelledError:
            task.cancel()
            raise
        await channel.drain()
        if event is None:
            return task.result()
        questions, answers = event
        state = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._abandon, state)
        self._parked[state] = _Parked(request, task, channel, answers, expiry)
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    async def close(self) -> None:
        tasks = [parked.task for parked in self._parked.values()]
        for state in list(self._parked):
            self._abandon(state)
        await asyncio.gather(*tasks, return_exceptions=True)

    def _resume(
        self, state: str, request: object, answers: Questions
    ) -> "tuple[asyncio.Task[JsonObject], ParkingChannel]":
        parked = self._parked.get(state)
        if parked is None or parked.request != request:
            raise MCPError(INVALID_PARAMS, "requestState is unknown, used or expired, or belongs to another request")
        del self._parked[state]
        parked.expiry.cancel()
        if not parked.answers.done():
            parked.answers.set_result(answers)
        return parked.task, parked.channel

    def _abandon(self, state: str) -> None:
        parked = self._parked.pop(state)
        parked.expiry.cancel()
        parked.answers.cancel()
        parked.task.cancel()
