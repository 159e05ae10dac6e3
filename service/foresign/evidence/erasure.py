"""Erasing arguments and results. Bodies stay, so the log still verifies."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, func, or_, select, update

from foresign.approvals.requests import APPROVAL
from foresign.errors import ForesignError, StoreError
from foresign.evidence import index
from foresign.evidence.telling import stories_at
from foresign.model.text import JsonObject, to_json
from foresign.store import grants
from foresign.store.call_index import drop_deleted_words
from foresign.store.checklists import CHECKLIST
from foresign.store.claims import DISPATCH, PLAN
from foresign.store.log import RECORD, Job, Log, Transaction, thread_of
from foresign.store.portions import in_portions
from foresign.store.records import Entry, newest
from foresign.store.selection import Selection, is_named

LOOKED_AT_ONCE = 400
PAUSE_SECONDS = 0.005
ERASED = "(erased)"
SIZED = select(RECORD.c.position, RECORD.c.body, func.length(RECORD.c.details))
# The text of a pack or of a tool's definition is the organisation's own, and explains every decision.
ERASABLE = (
    RECORD.c.details.is_not(None),
    RECORD.c.type.in_(["decision", "outcome", "vote", "refusal", "pause", "grant", "export"]),
)


def erase(
    log: Log,
    selection: Selection,
    operator: str,
    record: int | None = None,
    on_progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> int:
    """Return how many records lost their details. Each portion is one short transaction, with a record of its own."""
    wanted, named = [*ERASABLE, *selection.conditions], dict[str, Any](selection.as_json())
    with log.database.reading() as connection:
        if record is not None:
            theirs, named["calls"] = _all_about(connection, record)
            wanted.append(theirs)
        cause = {"selection": named, "operator": operator}
        end = connection.scalar(select(RECORD.c.position).order_by(RECORD.c.position.desc()).limit(1)) or 0
    erased, after = 0, -1
    while True:
        with log.database.reading() as connection:
            query = SIZED.where(*wanted, RECORD.c.position.between(after + 1, end)).order_by(RECORD.c.position)
            rows = connection.execute(query.limit(LOOKED_AT_ONCE)).all()
        if not rows:
            break
        for entries in in_portions((Entry(position, body, None), size) for position, body, size in rows):
            erased += _write_and_give_way(log, partial(_erase_records, entries=entries, cause=cause))
            on_progress(after := entries[-1].index, end)
    if record is None:
        _erase_plans_and_checklists(log, selection, cause)
    return erased


def _all_about(connection: Connection, record: int) -> tuple[ColumnElement[bool], list[str]]:
    """A record's whole story, with the calls that name it. An export's record stands alone."""
    if story := next(stories_at(connection, [record]), None):
        calls = sorted({story.first.body["call"], story.body["call"]})
        shared = [RECORD.c.approval == thread] if (thread := thread_of(story.body)) else []
        return or_(RECORD.c.call.in_(calls), *shared), calls
    if not newest(connection, RECORD.c.position == record, RECORD.c.type == "export", limit=1):
        raise ForesignError(f"record {record} belongs to no call and no export", advice="see `foresign audit tail`")
    return RECORD.c.position == record, []


def purge(log: Log, *, thorough: bool) -> None:
    drop_deleted_words(log.database)
    if not log.database.purge(thorough=thorough):
        problem = "the details are erased, but a long read, such as an export, keeps their old bytes on disk"
        raise StoreError(problem, advice="run the same command again when it has finished")


def _write_and_give_way(log: Log, job: Job[int]) -> int:
    count = log.write(job)
    time.sleep(PAUSE_SECONDS)  # the lock has no queue, so whoever asks again at once would keep it
    return count


def _erase_records(transaction: Transaction, entries: list[Entry], cause: JsonObject) -> int:
    connection, positions = transaction.connection, [entry.index for entry in entries]
    count = connection.execute(
        update(RECORD).where(RECORD.c.position.in_(positions), *ERASABLE).values(details=None)
    ).rowcount
    index.forget(transaction, positions)
    approvals, plans = ({it.body[name] for it in entries if name in it.body} for name in ("approval", "plan"))
    connection.execute(delete(APPROVAL).where(APPROVAL.c.id.in_(approvals)))  # nobody may approve what they cannot read
    grants.end(transaction, lambda it: it.approval in approvals, "erased", cause["operator"])
    _blank_plans(transaction, PLAN.c.id.in_(plans))
    if count:
        transaction.append("erasure", {"records": count, "first": positions[0], "last": positions[-1], **cause})
    return count


def _erase_plans_and_checklists(log: Log, selection: Selection, cause: JsonObject) -> None:
    """Those that no erased record leads to."""

    def chosen(table: Table, moment: Any) -> list[ColumnElement[bool]]:
        period = [
            *([moment >= selection.since] if selection.since else []),
            *([moment < selection.until] if selection.until else []),
        ]
        return [*period, *([is_named(table.c.principal, selection.principal)] if selection.principal else [])]

    def erase_plans(transaction: Transaction, ids: list[str]) -> int:
        return note(transaction, _blank_plans(transaction, PLAN.c.id.in_(ids)), 0)

    def erase_checklists(transaction: Transaction) -> int:
        theirs = chosen(CHECKLIST, CHECKLIST.c.updated)
        return note(transaction, 0, transaction.connection.execute(delete(CHECKLIST).where(*theirs)).rowcount)

    def note(transaction: Transaction, plans: int, checklists: int) -> int:
        if plans or checklists:
            transaction.append("erasure", {"records": 0, "plans": plans, "checklists": checklists, **cause})
        return plans + checklists

    if not selection.capability:
        with log.database.reading() as connection:
            sizes = connection.execute(
                select(PLAN.c.id, func.length(PLAN.c.steps)).where(*chosen(PLAN, PLAN.c.created))
            )
            portions = list(in_portions(sizes))
        for ids in portions:
            _write_and_give_way(log, partial(erase_plans, ids=ids))
    if not selection.capability or selection.capability.startswith(("checklist.", "*")):
        log.write(erase_checklists)


def _blank(report: str | None) -> str | None:
    """How the step ended stays, as it does in the log."""
    if report is None:
        return None
    ending = {name: json.loads(report)[name] for name in ("status", "durationMs")}
    return to_json({**ending, "outputOmitted" if ending["status"] == "succeeded" else "error": "it has been erased"})


def _blank_plans(transaction: Transaction, *which: ColumnElement[bool]) -> int:
    """The rows stay, as they are what stops a dispatched step from being sent again."""
    connection = transaction.connection
    rows = connection.execute(select(PLAN.c.id, PLAN.c.steps).where(*which)).all()
    blank = {"description": "", "input": {}, "rationale": "", "fault": "its arguments have been erased"}
    changed = 0
    for plan_id, steps in rows:
        if (blanked := to_json([{**step, **blank} for step in json.loads(steps)])) != steps:
            connection.execute(
                update(PLAN).where(PLAN.c.id == plan_id).values(objective=to_json(ERASED), steps=blanked)
            )
            changed += 1
        for step, ruling, report in connection.execute(
            select(DISPATCH.c.step, DISPATCH.c.ruling, DISPATCH.c.report).where(DISPATCH.c.plan == plan_id)
        ).all():
            values = {"ruling": to_json({**json.loads(ruling), "reason": ERASED}), "report": _blank(report)}
            connection.execute(update(DISPATCH).where(DISPATCH.c.plan == plan_id, DISPATCH.c.step == step), values)
    return changed
