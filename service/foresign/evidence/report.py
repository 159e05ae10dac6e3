"""One printable page that answers a reviewer's questions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from foresign.evidence.order import Order, Progress
from foresign.evidence.self_check import SelfCheck
from foresign.evidence.statistics import REAL_DECISION, timeline
from foresign.model.text import shorten
from foresign.model.times import stamp
from foresign.store.log import RECORD
from foresign.store.records import DISPATCHED, HAS_OUTCOME, Entry, Snapshot, count, newest

MAX_ROWS = 500
UNKNOWN = RECORD.c.body.contains('"status":"unknown"')
ADMINISTRATIVE = ("key", "token", "pause", "history", "erasure", "export", "refusal")


@dataclass(frozen=True)
class Listing:
    total: int
    rows: list[tuple[Entry, str]]
    """Each with a few words from its details, which are not held whole."""


def lines(snapshot: Snapshot, order: Order, on_progress: Progress) -> Iterator[str]:
    from foresign.web.markup import environment

    connection, selection, now = snapshot.connection, order.selection, snapshot.log.clock()
    check = SelfCheck(snapshot.log)
    while check.advance():
        on_progress(check.checked, check.size)

    def listing(*where: ColumnElement[bool], detail: str = "arguments") -> Listing:
        entries = newest(connection, *where, limit=MAX_ROWS, details=False)
        return Listing(
            count(connection, *where), [(it, _excerpt(snapshot, it, detail) if order.details else "") for it in entries]
        )

    def tally(column: ColumnElement[str]) -> list[tuple[object, ...]]:
        counts = [func.count().filter(RECORD.c.decision == it) for it in ("allow", "require_approval", "deny")]
        query = select(column, *counts).where(REAL_DECISION, order.chosen).group_by(column)
        return [tuple(row) for row in connection.execute(query.order_by(func.count().desc()).limit(MAX_ROWS))]

    is_pack, system = RECORD.c.type == "policy", [RECORD.c.call.is_(None), *selection.period]
    at_start = (
        newest(connection, RECORD.c.call.is_(None), is_pack, RECORD.c.time < selection.since, limit=1, details=False)
        if selection.since
        else []
    )
    changed_tool = (RECORD.c.type == "tool") & ~RECORD.c.body.contains('"event":"pinned"')
    template = environment("foresign.evidence").get_template("report.html")
    yield from template.generate(
        order=order,
        snapshot=snapshot,
        check=check,
        now=stamp(now),
        timeline=timeline(connection, selection, now),
        tallies={"Principal": tally(RECORD.c.principal), "Capability": tally(RECORD.c.capability)},
        denials=listing(order.chosen, REAL_DECISION, RECORD.c.decision == "deny"),
        approved=listing(order.chosen, RECORD.c.decision == "require_approval", DISPATCHED),
        votes=listing(order.chosen, RECORD.c.type == "vote", detail="reason"),
        unknown=listing(
            order.chosen, ((RECORD.c.type == "outcome") & UNKNOWN) | (REAL_DECISION & DISPATCHED & ~HAS_OUTCOME)
        ),
        packs=listing(*system, RECORD.c.type.in_(["policy", "policy_refused"]), detail="problem"),
        pack_at_start=next(iter(at_start), None),
        events=listing(*system, RECORD.c.type.in_(ADMINISTRATIVE) | changed_tool, detail="reason"),
    )


def _excerpt(snapshot: Snapshot, entry: Entry, name: str) -> str:
    if name not in entry.body.get("commitments", ()):
        return ""
    value = newest(snapshot.connection, RECORD.c.position == entry.index, limit=1)[0].details.get(name, "(erased)")
    return shorten(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 300)
