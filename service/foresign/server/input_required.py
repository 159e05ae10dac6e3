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
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY, URL_ELICITATION_REQUIRED
from mcp_types.methods import serialize_server_result
from pydantic import ValidationError

from foresign.errors import HandlerError
from foresign.model.call import Channel
from foresign.model.text import JsonObject
from foresign.server.channel import ANSWER_SECONDS, ClientChannel, McpRequest

Work = Callable[[Channel], Coroutine[Any, Any, JsonObject]]
Questions = dict[str, JsonObject]

ROUND_FIELDS = ("_meta", "inputResponses", "requestState")
RESOURCE_NOT_FOUND = -32002
MAX_PAGE_ROUNDS = 3


class ParkingChannel(ClientChannel):
    def __init__(self, request: McpRequest) -> None:
        # Without a session, two requests over HTTP may come from two clients that share a principal.
        super().__init__(request, request.caller.scope if request.caller.transport == "stdio" else object())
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
    identity: object
    task: asyncio.Task[JsonObject]
    channel: ParkingChannel
    answers: asyncio.Future[Questions]
    expiry: asyncio.TimerHandle


class InputRounds:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}

    async def run(self, request: McpRequest, work: Work) -> JsonObject:
        params = request.params or {}
        repeated = {name: value for name, value in params.items() if name not in ROUND_FIELDS}
        identity = request.caller.principal.id, request.method, repeated
        if (state := params.get("requestState")) is None:
            channel = ParkingChannel(request)
            task = asyncio.create_task(_in_modern_terms(work, channel))
            task.add_done_callback(lambda _: channel.events.put_nowait(None))
        else:
            task, channel = self._resume(state, identity, params.get("inputResponses") or {})
            channel.request = request
        try:
            event = await channel.events.get()
            await channel.backlog.drain()
        except asyncio.CancelledError:
            task.cancel()
            raise
        if event is None:
            return task.result()
        questions, answers = event
        state = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._abandon, state)
        self._parked[state] = _Parked(identity, task, channel, answers, expiry)
        result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}
        try:
            return serialize_server_result(request.method, request.peer.version, result)
        except ValidationError:
            self._abandon(state)
            raise MCPError(INTERNAL_ERROR, "the upstream asked a malformed question") from None

    async def close(self) -> None:
        tasks = [parked.task for parked in self._parked.values()]
        for state in list(self._parked):
            self._abandon(state)
        await asyncio.gather(*tasks, return_exceptions=True)

    def _resume(
        self, state: str, identity: object, answers: Questions
    ) -> tuple[asyncio.Task[JsonObject], ParkingChannel]:
        parked = self._parked.get(state)
        if parked is None or parked.identity != identity:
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


async def _in_modern_terms(work: Work, channel: Channel) -> JsonObject:
    """Put two errors of older upstreams as 2026-07-28 has them.

    If the user must first open a page, the client is asked, and the call is then judged afresh.
    """
    for _ in range(MAX_PAGE_ROUNDS):
        try:
            return await work(channel)
        except MCPError as error:
            if error.code == RESOURCE_NOT_FOUND:
                raise MCPError(INVALID_PARAMS, error.message, error.data) from None
            if error.code != URL_ELICITATION_REQUIRED:
                raise
            await _ask_to_open_pages(error, channel)
    raise MCPError(INVALID_PARAMS, "the upstream still wants its user to visit a page first")


async def _ask_to_open_pages(error: MCPError, channel: Channel) -> None:
    listed = error.data.get("elicitations") if isinstance(error.data, dict) else None
    pages = [page for page in (listed if isinstance(listed, list) else ()) if isinstance(page, dict)]
    questions = {
        f"page-{number}": {
            "method": "elicitation/create",
            "params": {"mode": "url", "url": str(page.get("url")), "message": str(page.get("message", error.message))},
        }
        for number, page in enumerate(pages, 1)
    }
    message = " ".join([f"{error.message}. The user must first visit:", *(str(page.get("url")) for page in pages)])
    try:
        answers = await channel.ask(questions) if questions else {}
    except HandlerError:
        needs: JsonObject = {"requiredCapabilities": {"elicitation": {"url": {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, message, needs) from None
    if not questions or any(answers.get(key, {}).get("action") != "accept" for key in questions):
        raise MCPError(INVALID_PARAMS, message)
