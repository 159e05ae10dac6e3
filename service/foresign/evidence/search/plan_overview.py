"""Plans and checklists in one shape, for the people who follow them. Steps are looked up through the index."""

import json
from collections import Counter
from typing import Any

from sqlalchemy import Connection, select

from foresign.errors import ForesignError
from foresign.evidence.search.index import find
from foresign.evidence.search.query import Search
from foresign.evidence.stories.story import State, Story
from foresign.evidence.stories.summary import error_of
from foresign.model.text import JsonObject, shorten
from foresign.store import checklists
from foresign.store.claims import DISPATCH, PLAN

STEP_STATES = {
    State.OK: "succeeded",
    State.ERROR: "failed",
    State.SENT: "dispatched",
    State.APPROVED: "held",
}
"""Where a step's word differs from its call's."""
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
    found = [_plan(connection, row) for row in plans]
    found += map(_checklist, checklists.newest(connection, limit=limit))
    return sorted(found, key=lambda entry: entry["updatedAt"], reverse=True)[:limit]


def by_id(connection: Connection, plan_id: str) -> JsonObject:
    if plan_id.isprintable():
        if row := connection.execute(select(PLAN).where(PLAN.c.id == plan_id)).first():
            return _plan(connection, row)
        if found := checklists.newest(connection, checklists.CHECKLIST.c.id == plan_id.lower(), limit=1):
            return _checklist(found[0])
    raise ForesignError(f"there is no plan or checklist {shorten(plan_id)!r}", advice="see `foresign plans list`")


def _checklist(document: JsonObject) -> JsonObject:
    return {"type": "checklist", **document, **_counted(document["items"], "completed"), "calls": {}}


def _counted(items: list[JsonObject], done: str) -> JsonObject:
    counts = Counter(item["status"] for item in items)
    rest = [
        f"{count} {status.replace('_', ' ')}" for status, count in counts.items() if status not in (done, "pending")
    ]
    progress = ", ".join([f"{counts[done]} of {len(items)} done", *rest])
    return {"done": counts[done], "counts": dict(counts), "progress": progress}


def _plan(connection: Connection, row: Any) -> JsonObject:
    sent = connection.execute(select(DISPATCH.c.step, DISPATCH.c.status).where(DISPATCH.c.plan == row.id))
    # An erased record no longer names its step, and then only the claim tells how that ended.
    statuses = {claim.step: claim.status for claim in sent}
    calls = _decisive_calls(connection, row.id)
    calls = {step: story for step, story in calls.items() if step not in statuses or story.body["dispatched"]}
    if statuses or any(story.state is not State.DRY_RUN for story in calls.values()):  # dry runs are out of date
        calls = {step: story for step, story in calls.items() if story.state is not State.DRY_RUN}
    statuses |= {step: STEP_STATES.get(story.state, story.state.value) for step, story in calls.items()}
    items = [
        {**step, "label": step["description"] or step["capability"], "status": statuses.get(step["id"], "pending")}
        for step in json.loads(row.steps)
    ]
    seen = {item["status"] for item in items}
    if seen == {"succeeded"}:
        status = "completed"
    elif seen <= {"pending", State.DRY_RUN}:
        status = "dry_run" if State.DRY_RUN in seen else "not_started"
    else:
        status = "held" if "held" in seen else "incomplete"
    summary = {"id": row.id, "principal": row.principal, "title": json.loads(row.objective), "status": status}
    summary |= {"items": items, **_counted(items, "succeeded"), "updatedAt": row.created}
    return {"type": "plan", **summary, "calls": {step: _why(story) for step, story in calls.items()}}


def _decisive_calls(connection: Connection, plan: str) -> dict[str, Story]:
    """For each step: the call that ran, or else the last that was meant to, or else the last dry run."""
    best: dict[str, Story] = {}
    for story in find(connection, Search(plan=plan)):
        if story.state is not State.STORED_RESULT and (step := story.detail("step")):
            best[step] = max(best.get(step, story), story, key=_weight)
    return best


def _weight(story: Story) -> tuple[bool, bool, int]:
    return story.body["dispatched"], story.state is not State.DRY_RUN, story.last.index


def _why(story: Story) -> JsonObject:
    reasons = {
        State.OK: None,
        State.SENT: None,
        State.ERROR: story.outcomes and error_of(story.outcomes[-1]),
        State.UNKNOWN: "it was sent, and nobody learnt how it ended",
        State.SKIPPED: story.grounds,
        State.DRY_RUN: story.grounds,
        State.APPROVED: "it is approved, and runs when the agent repeats the plan",
        State.REJECTED: story.grounds,
    }
    return {"reason": reasons.get(story.state, story.detail("reason")), "record": story.index}
