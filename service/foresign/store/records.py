"""Reading the log back."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from foresign.model.text import JsonObject, shorten
from foresign.store.log import HEAD, RECORD

ENTRIES = select(RECORD.c.position, RECORD.c.body, RECORD.c.details)
PAGE = 200


@dataclass(frozen=True)
class Entry:
    index: int
    body_text: str
    details_text: str | None

    @cached_property
    def body(self) -> JsonObject:
        body: JsonObject = json.loads(self.body_text)
        return body

    @cached_property
    def details(self) -> dict[str, Any]:
        """The disclosed values, without their salts."""
        return {name: json.loads(detail["value"]) for name, detail in json.loads(self.details_text or "{}").items()}

    @property
    def summary(self) -> str:
        """The record in a few words, from its body alone."""
        body = self.body
        match body["type"]:
            case "decision":
                notes = [
                    ", ".join(body["rules"]) or body.get("cause", "").replace("_", " "),
                    body.get("dry_run") and "dry run",
                    body.get("confirmation") and "confirmed by the caller",
                    body.get("approvers") and f"approved by {', '.join(body['approvers'])}",
                    body["decision"] == "require_approval" and not body["dispatched"] and "held",
                ]
                return f"{body['decision']} ({'; '.join(note for note in notes if note)})"
            case "outcome":
                return str(body["status"])
            case "vote":
                return f"{body['vote']} by {body['voter']}"
        shown = (name for name in body if name not in ("type", "time", "commitments", "principal", "capability"))
        return shorten(", ".join(f"{name} {body[name]}" for name in shown), 100)

    def as_json(self) -> JsonObject:
        fields = {name: value for name, value in self.body.items() if name != "commitments"}
        return {"index": self.index, **fields, "details": self.details}


def newest(connection: Connection, *where: ColumnElement[bool], limit: int) -> list[Entry]:
    """The last `limit` matching records, oldest first."""
    rows = connection.execute(ENTRIES.where(*where).order_by(RECORD.c.position.desc()).limit(limit))
    return [Entry(*row) for row in rows][::-1]


def scan(connection: Connection, *where: ColumnElement[bool]) -> Iterator[Entry]:
    """Every matching record, oldest first, in flat memory."""
    query = ENTRIES.where(*where).order_by(RECORD.c.position).execution_options(yield_per=PAGE)
    return (Entry(*row) for row in connection.execute(query))


def newest_checkpoint(connection: Connection) -> str:
    note: str = connection.execute(select(HEAD.c.note)).scalar_one()
    return note
