"""Plans and checklists in one shape, for the people who follow them."""

import json
from typing import Any

from sqlalchemy import Connection, select

from foresign.errors import ForesignError
from foresign.model.text import JsonObject, shorten
from foresign.store import checklists
from foresign.store.claims import DISPATCH
from foresign.store.tables import StoredPlan, table_of

PLAN = table_of(StoredPlan)
ITEM_DETAILS = {
    "completionCriteria": "Done when",
    "capability": "Calls",
    "input": "Input",
    "waitReason": "Waiting",
    "rationale": "Why",
    "evidence": "Evidence",
    "outcome": "Outcome",
    "followUpOf": "Follows up",
}


def recent(connection: Connection, limit: int) -> list[JsonObject]:
    plans = connection.execute(select(PLAN).order_by(PLAN.c.id.desc()).limit(limit)).all()
    found = [_plan(connection, row) for row in plans] + list(
        map(_checklist, checklists.newest(connection, limit=limit))
    )
    return sorted(found, key=lambda entry: entry["updatedAt"], reverse=True)[:limit]


def by_id(connection: Connection, plan_id: str) -> JsonObject:
    if plan_id.isprintable():
        if row := connection.execute(select(PLAN).where(PLAN.c.id == plan_id)).first():
            return _plan(connection, row)
        if found := checklists.newest(connection, checklists.CHECKLIST.c.id == plan_id.lower(), limit=1):
            return _checklist(found[0])
    raise ForesignError(f"there is no plan or checklist {shorten(plan_id)!r}", advice="see `foresign plans list`")


def _checklist(document: JsonObject) -> JsonObject:
    done = sum(item["status"] in ("completed", "skipped") for item in document["items"])
    return {"type": "checklist", **document, "done": done}


def _plan(connection: Connection, row: Any) -> JsonObject:
    sent = connection.execute(select(DISPATCH.c.step, DISPATCH.c.status).where(DISPATCH.c.plan == row.id))
    statuses = {row.step: row.status for row in sent}
    items = [
        {**step, "label": step["description"] or step["capability"], "status": statuses.get(step["id"], "pending")}
        for step in json.loads(row.steps)
    ]
    if row.held and (waiting := next((item for item in items if item["status"] == "pending"), None)):
        waiting["status"] = "held"
    done = sum(item["status"] == "succeeded" for item in items)
    status = "held" if row.held else "completed" if done == len(items) else "incomplete" if statuses else "not_started"
    summary = {"id": row.id, "principal": row.principal, "title": json.loads(row.objective), "status": status}
    return {"type": "plan", **summary, "items": items, "done": done, "updatedAt": row.created}
