"""What still holds an erased call's text. It belongs to other calls, so it is listed for the operator to decide."""

import json
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, select

from foresign.evidence.erasure.erasing import ERASABLE
from foresign.model.text import JsonObject, leaves, plural
from foresign.store.checklists import CHECKLIST
from foresign.store.claims import PLAN
from foresign.store.log import RECORD
from foresign.store.records import PAGE

SHORTEST = 6
"""A shorter value, such as `true` or `main`, is in other calls by chance."""
ESCAPINGS = 3
"""Stored details are JSON within JSON, and a tool's result may be JSON itself."""


@dataclass(frozen=True)
class Repeats:
    records: list[int] = field(default_factory=list)
    plans: dict[str, str] = field(default_factory=dict)
    checklists: dict[str, str] = field(default_factory=dict)
    """These two give each one's principal, by its id."""

    def as_json(self) -> JsonObject:
        return {"records": self.records, "plans": list(self.plans), "checklists": list(self.checklists)}

    def in_words(self) -> Iterator[str]:
        if self.records:
            yield f"Text from its arguments is also in {plural(len(self.records), 'other record')}. To erase that too:"
            yield "  foresign audit erase " + " ".join(f"--record {record}" for record in self.records)
        for kind, found, option in (
            ("plan", self.plans, ""),
            ("checklist", self.checklists, " --capability 'checklist.*'"),
        ):
            for name, principal in found.items():
                yield f"Text from its arguments is also in the {kind} {name}. To erase all of that principal's:"
                yield f"  foresign audit erase --principal {shlex.quote(principal)}{option}"


def texts_of(connection: Connection, records: ColumnElement[bool]) -> set[str]:
    """Each way in which these records' arguments, or a value among them, would be stored elsewhere."""
    texts = set()
    for details in connection.scalars(select(RECORD.c.details).where(records, *ERASABLE)):
        try:
            arguments = json.loads(as_stored := json.loads(details)["arguments"]["value"])
        except (KeyError, TypeError, ValueError):  # it has none, or is damaged
            continue
        values = [as_stored, *(str(value) for _, value in leaves(arguments))]
        texts |= {value for value in values if len(value) >= SHORTEST}
    spellings = set()
    for _ in range(ESCAPINGS):
        texts = {json.dumps(text, ensure_ascii=in_ascii)[1:-1] for text in texts for in_ascii in (True, False)}
        spellings |= texts
    return spellings


def repeats_of(connection: Connection, texts: Collection[str]) -> Repeats:
    if not texts:
        return Repeats()

    def holding(query: Select[Any]) -> Iterator[Row[Any]]:
        rows = connection.execute(query.execution_options(yield_per=PAGE))
        return (row for row in rows if any(text in row[-1] for text in texts))

    records = select(RECORD.c.position, RECORD.c.details).where(*ERASABLE).order_by(RECORD.c.position)
    plans = select(PLAN.c.id, PLAN.c.principal, PLAN.c.objective + PLAN.c.steps)
    checklists = select(CHECKLIST.c.id, CHECKLIST.c.principal, CHECKLIST.c.document)
    return Repeats(
        [row.position for row in holding(records)],
        {row.id: row.principal for row in holding(plans)},
        {row.id: row.principal for row in holding(checklists)},
    )
