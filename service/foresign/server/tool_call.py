"""A direct call that is held: waiting for people, and asking the caller's own user.

Neither releases anything. Each only leads to the call being submitted again, and judged afresh.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from foresign.app.services import Services
from foresign.approvals.requests import APPROVAL, State, find
from foresign.errors import HandlerError, StoreError
from foresign.model.call import Call, Channel, Confirmation, RelayChannel, Response, Ruling
from foresign.model.clock import new_id
from foresign.model.decision import Cause, Decision, Effect
from foresign.model.text import JsonObject, is_large, to_json, visible

POLL_SECONDS = 0.25
PROGRESS_EVERY = 4
SHORT_ARGUMENT_CHARACTERS = 300
ERASED = Decision.refusal(Cause.ERASED, "an operator erased this call while it waited for approval")


async def submit_directly(services: Services, call: Call, channel: Channel) -> Response:
    gate = services.gate
    if _can_elicit(channel):
        call = replace(call, confirmation=Confirmation.NOT_GIVEN)
    response = await gate.submit(call, channel)
    if response.outcome or response.ruling.decision.effect is Effect.DENY:
        return response

    channel, wait_seconds = _AfterWaiting(channel), services.config.approvals.wait
    while not response.outcome and response.ruling.decision.effect is Effect.REQUIRE_APPROVAL:
        ruling, call = response.ruling, replace(call, id=new_id("call"))
        if ruling.approval_id:
            state = await _wait_for_people(services, ruling.approval_id, channel, wait_seconds)
            if state is None:
                return await gate.refuse(call, ERASED)
            # If it has lapsed, or a twin of this call has used it, asking again is up to the agent.
            if state not in (State.APPROVED, State.REJECTED):
                return Response(replace(ruling, needs_confirmation=False))  # a direct call has no `confirmed` flag
            wait_seconds = 0
        else:
            asking, large = partial(_question, call, ruling), is_large(call.arguments)
            question = await services.offloader.run(call.caller.principal.id, asking, large=large)
            call = replace(call, confirmation=await _ask_user(channel, question))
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


async def _wait_for_people(
    services: Services, approval_id: str, channel: _AfterWaiting, seconds: float
) -> State | None:
    """Return the request's state when the wait ends, or None if it is gone."""
    store, room = services.store, services.gate.admission.waiting
    if not seconds or room.locked():
        return State.PENDING
    with suppress(StoreError, TimeoutError):
        async with room, asyncio.timeout(seconds):
            for turn in count():
                found = await store.read(
                    lambda connection: find(connection, store.log.clock(), APPROVAL.c.id == approval_id, cut_at=1)
                )
                if not found or found[0].state is not State.PENDING or services.draining.is_set():
                    return found[0].state if found else None
                if turn % PROGRESS_EVERY == 0:
                    await channel.waiting(f"Waiting for approval {approval_id}: {found[0].needs}")
                await asyncio.sleep(POLL_SECONDS)
    return State.PENDING


def _can_elicit(channel: Channel) -> bool:
    """A client that names no mode offers forms."""
    modes = channel.offers.get("elicitation")
    return modes is not None and (not modes or "form" in modes)


async def _ask_user(channel: Channel, question: JsonObject) -> Confirmation:
    """If they cannot be reached, a person stands in for them."""
    try:
        answers = await channel.ask({"confirm": question})
    except HandlerError:
        return Confirmation.IMPOSSIBLE
    match answers.get("confirm"):
        case {"action": "accept"}:
            return Confirmation.ELICITATION
        case {"action": "decline" | "cancel"}:
            return Confirmation.DECLINED
    return Confirmation.IMPOSSIBLE


def _question(call: Call, ruling: Ruling) -> JsonObject:
    shown = ruling.hidden.arguments if ruling.hidden else ruling.converted or call.arguments
    # All of them, as nobody can agree to what they are not shown. Short ones come first, where none can be buried.
    by_length = dict(sorted(shown.items(), key=lambda argument: len(to_json(argument[1])) > SHORT_ARGUMENT_CHARACTERS))
    arguments = visible(json.dumps(by_length, indent=2, ensure_ascii=False), keep="\n")
    message = f"Allow {visible(call.capability)}? Policy says: {visible(ruling.decision.reason)}\n\n{arguments}"
    form = {"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": {}}}
    return {"method": "elicitation/create", "params": form}
