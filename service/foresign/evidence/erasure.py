"""Erasing arguments and results. Bodies stay, so the log still verifies."""

import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Table, delete, select, update

from foresign.approvals.requests import APPROVAL
from foresign.errors import StoreError
from foresign.model.text import JsonObject, to_json
from foresign.store.checklists import CHECKLIST
from foresign.store.claims import DISPATCH
from foresign.store.log import RECORD, Log, Transaction
from foresign.store.overview import PLAN
from foresign.store.records import BODIES, Entry
from foresign.store.selection import Selection

BATCH = 2000
ERASED = "(erased)"
# The text of a pack or of a tool's definition is the organisation's own, and explains every decision.
ERASABLE = RECORD.c.details.is_not(None), RECORD.c.type.in_(["decision", "outcome", "vote", "refusal", "pause"])


def erase(
    log: Log,
    selection: Selection,
    operator: str,
    calls: Collection[str] = (),
    on_progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> int:
    """Return how many records lost their details. Each batch is one short transaction, with a record of its own."""
    wanted = [*ERASABLE, *selection.conditions, *([RECORD.c.call.in_(calls)] if calls else [])]
    cause = {"selection": {**selection.as_json(), **({"calls": sorted(calls)} if calls else {})}, "operator": operator}
    with log.database.reading() as connection:
        end = connection.scalar(select(RECORD.c.position).order_by(RECORD.c.position.desc()).limit(1)) or 0
    erased, after = 0, -1
    while True:
        with log.database.reading() as connection:
            query = BODIES.where(*wanted, RECORD.c.position.between(after + 1, end)).order_by(RECORD.c.position)
            entries = [Entry(*row) for row in connection.execute(query.limit(BATCH))]
        if not entries:
            break
        erased += log.write(partial(_erase_records, entries=entries, cause=cause))
        on_progress(after := entries[-1].index, end)
    if not calls:
        log.write(partial(_erase_plans_and_checklists, selection=selection, cause=cause))
    return erased


def purge(log: Log, *, thorough: bool) -> None:
    if not log.database.purge(thorough=thorough):
        problem = "the details are erased, but a long read, such as an export, keeps their old bytes on disk"
        raise StoreError(problem, advice="run the same command again when it has finished")


def _erase_records(transaction: Transaction, entries: list[Entry], cause: JsonObject) -> int:
    connection, positions = transaction.connection, [entry.index for entry in entries]
    count = connection.execute(
        update(RECORD).where(RECORD.c.position.in_(positions), *ERASABLE).values(details=None)
    ).rowcount
    approvals, plans = ({it.body[name] for it in entries if name in it.body} for name in ("approval", "plan"))
    connection.execute(delete(APPROVAL).where(APPROVAL.c.id.in_(approvals)))  # nobody may approve what they cannot read
    _blank_plans(transaction, PLAN.c.id.in_(plans))
    if count:
        transaction.append("erasure", {"records": count, "first": positions[0], "last": positions[-1], **cause})
    return count


def _erase_plans_and_checklists(transaction: Transaction, selection: Selection, cause: JsonObject) -> None:
    """Those that no erased record leads to."""

    def chosen(table: Table, time: Any) -> list[ColumnElement[bool]]:
        period = [
            *([time >= selection.since] if selection.since else []),
            *([time < selection.until] if selection.until else []),
        ]
        return [*period, *([table.c.principal == selection.principal] if selection.principal else [])]

    plans = checklists = 0
    if not selection.capability:
        plans = _blank_plans(transaction, *chosen(PLAN, PLAN.c.created))
    if not selection.capability or selection.capability.startswith(("checklist.", "*")):
        theirs = chosen(CHECKLIST, CHECKLIST.c.updated)
        checklists = transaction.connection.execute(delete(CHECKLIST).where(*theirs)).rowcount
    if plans or checklists:
        transaction.append("erasure", {"records": 0, "plans": plans, "checklists": checklists, **cause})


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
        for step, ruling in connection.execute(
            select(DISPATCH.c.step, DISPATCH.c.ruling).where(DISPATCH.c.plan == plan_id)
        ).all():
            values = {"ruling": to_json({**json.loads(ruling), "reason": ERASED}), "report": None}
            connection.execute(update(DISPATCH).where(DISPATCH.c.plan == plan_id, DISPATCH.c.step == step), values)
    return changed
