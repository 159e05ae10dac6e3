"""A direct call that is held: waiting for people, and asking the caller's own user.

Neither releases anything. Each only leads to the call being submitted again, and judged afresh.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from itertools import count

from foresign.approvals.requests import APPROVAL, State, find
from foresign.errors import HandlerError, StoreError
from foresign.model.call import Call, Channel, Confirmation, RelayChannel, Response, Ruling
from foresign.model.clock import new_id
from foresign.model.decision import Cause, Decision, Effect
from foresign.model.text import JsonObject, plural, visible
from foresign.server.services import Services

POLL_SECONDS = 0.25
PROGRESS_EVERY = 4
MAX_SHOWN = 4000


async def submit_directly(services: Services, call: Call, channel: Channel) -> Response:
    gate = services.gate
    if _can_elicit(channel):
        call = replace(call, confirmation=Confirmation.NOT_GIVEN)
    response = await gate.submit(call, channel)
    if response.outcome or response.ruling.decision.effect is Effect.DENY:
        return response

    channel, patience = _AfterWaiting(channel), services.config.approvals.wait
    while not response.outcome and response.ruling.decision.effect is Effect.REQUIRE_APPROVAL:
        ruling, call = response.ruling, replace(call, id=new_id("call"))
        if ruling.approval_id:
            if not await _answered(services, ruling.approval_id, channel, patience):
                return Response(replace(ruling, needs_confirmation=False))  # a direct call has no `confirmed` flag
            patience = 0
        elif confirmation := await _ask_user(channel, call, ruling):
            call = replace(call, confirmation=confirmation)
        else:
            declined = Decision(Effect.DENY, "the user declined this call", ruling.decision.rules, cause=Cause.DECLINED)
            return await gate.refuse(call, declined)
        response = await gate.submit(call, channel)
    return response


class _AfterWaiting(RelayChannel):
    """Progress may only rise, so the handler's is counted on from that of the wait."""

    def __init__(self, caller: Channel) -> None:
        super().__init__(caller)
        self.wants_progress = caller.wants_progress
        self._waited = 0

    async def waiting(self, message: str) -> None:
        self._waited += 1
        await self._caller.progress(self._waited, None, message)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        start = self._waited and self._waited + 1
        await self._caller.progress(start + progress, total and start + total, message)


async def _answered(services: Services, approval_id: str, channel: _AfterWaiting, seconds: float) -> bool:
    store, room = services.store, services.gate.traffic.waiting
    if not seconds or room.locked():
        return False
    with suppress(StoreError, TimeoutError):
        async with room, asyncio.timeout(seconds):
            for turn in count():
                [request] = await store.read(
                    lambda it: find(it, store.log.clock(), APPROVAL.c.id == approval_id, cut_at=1)
                )
                if request.state is not State.PENDING:
                    # If it has lapsed, or a twin of this call has used it, asking again is up to the agent.
                    return request.state in (State.APPROVED, State.REJECTED)
                if services.draining.is_set():
                    return False
                if turn % PROGRESS_EVERY == 0:
                    await channel.waiting(f"Waiting for approval {approval_id}: {request.needs}")
                await asyncio.sleep(POLL_SECONDS)
    return False


def _can_elicit(channel: Channel) -> bool:
    """A client that names no mode offers forms."""
    modes = channel.offers.get("elicitation")
    return modes is not None and (not modes or "form" in modes)


async def _ask_user(channel: Channel, call: Call, ruling: Ruling) -> Confirmation | None:
    """None if they said no. If they cannot be reached, a person stands in for them."""
    try:
        answers = await channel.ask({"confirm": _question(call, ruling)})
    except HandlerError:
        return Confirmation.IMPOSSIBLE
    match answers.get("confirm"):
        case {"action": "accept"}:
            return Confirmation.ELICITATION
        case {"action": "decline" | "cancel"}:
            return None
    return Confirmation.IMPOSSIBLE


def _question(call: Call, ruling: Ruling) -> JsonObject:
    shown = ruling.hidden.arguments if ruling.hidden else call.arguments
    arguments = visible(json.dumps(shown, indent=2, ensure_ascii=False), keep="\n")
    if len(arguments) > MAX_SHOWN:
        arguments = f"{arguments[:MAX_SHOWN]}\n(and {plural(len(arguments) - MAX_SHOWN, 'more character')}, not shown)"
    message = f"Allow {visible(call.capability)}? Policy says: {visible(ruling.decision.reason)}\n\n{arguments}"
    form = {"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": {}}}
    return {"method": "elicitation/create", "params": form}
