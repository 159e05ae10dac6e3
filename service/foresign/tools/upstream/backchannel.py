"""Finding the caller for what an upstream says of its own accord during a call.

Callers share one connection, and before 2026-07-28 a question or a log line does not say which call it belongs
to. It goes to a caller only when no other caller could be meant.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import mcp_types as types
from pydantic import BaseModel

from foresign.errors import HandlerError
from foresign.model.call import Call, Channel

AnswerT = TypeVar("AnswerT", bound=BaseModel)

TIMEOUT_SECONDS = 5

# Over Streamable HTTP a message arrives on its call's own stream, and the SDK hands it that call's context.
_current_call: ContextVar[str | None] = ContextVar("current_call", default=None)


class Backchannel:
    def __init__(self) -> None:
        self._in_flight: dict[str, tuple[Call, Channel]] = {}

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    @contextmanager
    def during(self, call: Call, channel: Channel) -> Iterator[None]:
        self._in_flight[call.id] = call, channel
        token = _current_call.set(call.id)
        try:
            yield
        finally:
            _current_call.reset(token)
            del self._in_flight[call.id]

    async def elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        return await self._ask("elicitation/create", params, types.ElicitResult)

    async def sample(
        self, context: Any, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        return await self._ask("sampling/createMessage", params, types.CreateMessageResult)

    async def log(self, params: types.LoggingMessageNotificationParams) -> None:
        if channel := self._only_caller(list(self._in_flight)):
            await channel.log(params.model_dump(by_alias=True, mode="json", exclude_unset=True))

    async def _ask(self, method: str, params: BaseModel, kind: type[AnswerT]) -> AnswerT | types.ErrorData:
        question = {"method": method, "params": params.model_dump(by_alias=True, mode="json", exclude_unset=True)}
        try:
            channel = await self._asker()
            return kind.model_validate((await channel.ask({"question": question}))["question"])
        except HandlerError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
        except (KeyError, ValueError):
            return types.ErrorData(code=types.INVALID_REQUEST, message="the caller gave no usable answer")

    async def _asker(self) -> Channel:
        """The call that asked is waiting for the answer, so as the others finish, it is the one that remains."""
        candidates = list(self._in_flight)
        for _ in range(TIMEOUT_SECONDS * 50):
            if channel := self._only_caller(candidates):
                return channel
            if self._in_flight.keys().isdisjoint(candidates):
                break
            await asyncio.sleep(0.02)
        raise HandlerError("Foresign cannot tell which caller this question is for")

    def _only_caller(self, candidates: list[str]) -> Channel | None:
        if certain := self._in_flight.get(_current_call.get() or ""):
            return certain[1]
        flights = [self._in_flight[call_id] for call_id in candidates if call_id in self._in_flight]
        callers = {(call.caller.principal.id, channel.client) for call, channel in flights}
        # Whichever call it belongs to, it must be masked as that one's would be.
        channels = [channel for _, channel in reversed(flights)]
        strictest = (channel for channel in channels if all(other.masks <= channel.masks for other in channels))
        return next(strictest, None) if len(callers) == 1 else None
