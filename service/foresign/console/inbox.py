"""Requests that await an answer."""

import json
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection
from starlette.responses import Response

from foresign.approvals.requests import APPROVAL, Request, find, get, is_pending
from foresign.approvals.voting import objection, vote
from foresign.console.exchange import Exchange, see
from foresign.console.visits import Viewer
from foresign.errors import ForesignError
from foresign.model.text import JsonObject
from foresign.store.log import RECORD
from foresign.store.records import Entry, newest

MAX_CARDS = 50
MAX_SCANNED = 5000
MAX_INLINE = 3000
RECENT_CALLS = 4


@dataclass(frozen=True)
class Card:
    request: Request
    arguments: JsonObject | None
    """None where they are too long for the inbox. Nobody is offered a button for what they have not been shown."""
    facts: JsonObject
    """What the rules made of its shell text or SQL, when it was first held."""
    recent: list[Entry]
    cannot_approve: str | None
    cannot_reject: str | None

    @classmethod
    def of(cls, connection: Connection, request: Request, viewer: Viewer, *, whole: bool) -> "Card":
        theirs = RECORD.c.principal == request.principal, RECORD.c.rules.is_not(None)
        others = RECORD.c.approval.is_distinct_from(request.id)
        recent = newest(connection, *theirs, others, limit=RECENT_CALLS, details=False)[::-1]
        approve, reject = (objection(request, viewer.person, approves=it) for it in (True, False))
        held = newest(connection, RECORD.c.call == request.call, RECORD.c.type == "decision", limit=1) if whole else []
        facts = held[0].details.get("context", {}).get("facts", {}) if held else {}
        return cls(request, json.loads(request.arguments) if whole else None, facts, recent, approve, reject)


def _may_see(viewer: Viewer, request: Request) -> bool:
    return viewer.audits or not viewer.person.groups.isdisjoint(request.groups)


async def waiting(exchange: Exchange) -> Response:
    viewer, now = exchange.viewer, exchange.store.log.clock()

    def gather(connection: Connection) -> JsonObject:
        pending = find(connection, now, is_pending(now), limit=MAX_SCANNED, cut_at=MAX_INLINE)
        # What this person can still answer comes first, so that a full page never hides it.
        theirs = [request for request in pending if _may_see(viewer, request)]
        theirs.sort(key=lambda request: bool(objection(request, viewer.person, approves=True)))
        cards = [Card.of(connection, it, viewer, whole=len(it.arguments) < MAX_INLINE) for it in theirs[:MAX_CARDS]]
        last = exchange.query("answered")
        answered = find(connection, now, APPROVAL.c.id == last, cut_at=1) if last and last.isprintable() else []
        return {
            "cards": cards,
            "waiting": len(theirs),
            "answered": next((it for it in answered if _may_see(viewer, it)), None),
        }

    return await exchange.page("inbox", **await exchange.store.read(gather))


async def one_request(exchange: Exchange) -> Response:
    def gather(connection: Connection) -> Card:
        request = get(connection, exchange.store.log.clock(), exchange.request.path_params["id"])
        if not _may_see(exchange.viewer, request):
            raise ForesignError(f"this request is for the group {' or '.join(request.groups)}")
        return Card.of(connection, request, exchange.viewer, whole=True)

    card = await exchange.store.read(gather)
    return await exchange.page("request", card=card, is_small=len(card.request.arguments) < MAX_INLINE)


async def answer(exchange: Exchange) -> Response:
    if (choice := exchange.form.get("vote")) not in ("approve", "reject"):
        raise ForesignError("a vote is approve or reject")
    ballot = partial(
        vote,
        approval_id=exchange.request.path_params["id"],
        voter=exchange.viewer.person,
        approves=choice == "approve",
        reason=exchange.form.get("reason", "").strip() or None,
    )
    return see(f"/console/?answered={(await exchange.store.write(ballot)).id}")
