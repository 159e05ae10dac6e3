"""Stored checklists."""

import json

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from foresign.model.text import JsonObject, to_json
from foresign.store.tables import Checklist, table_of

CHECKLIST = table_of(Checklist)


def active(connection: Connection, principal: str, conversation: str) -> JsonObject | None:
    theirs = (CHECKLIST.c.principal == principal) & (CHECKLIST.c.active_in == conversation)
    document = connection.scalar(select(CHECKLIST.c.document).where(theirs))
    return json.loads(document) if document else None


def save(connection: Connection, principal: str, plan: JsonObject) -> None:
    active_in = plan["conversationId"] if plan["status"] == "active" else None
    row = {"principal": principal, "active_in": active_in, "document": to_json(plan), "updated": plan["updatedAt"]}
    connection.execute(delete(CHECKLIST).where(CHECKLIST.c.id == plan["id"]))
    connection.execute(insert(CHECKLIST), {"id": plan["id"], **row})


def newest(connection: Connection, *where: ColumnElement[bool], limit: int) -> list[JsonObject]:
    rows = connection.execute(select(CHECKLIST).where(*where).order_by(CHECKLIST.c.updated.desc()).limit(limit))
    return [{**json.loads(row.document), "principal": row.principal} for row in rows]
