"""What an export is to hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, and_, select, true

from foresign.store.log import RECORD
from foresign.store.records import Entry, scan
from foresign.store.selection import Selection

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Order:
    format: str
    selection: Selection
    operator: str
    details: bool = True

    @property
    def suffix(self) -> str:
        return "ocsf.jsonl" if self.format == "ocsf" else self.format

    @property
    def chosen(self) -> ColumnElement[bool]:
        """Choosing decisions by their effect brings their calls' outcomes and votes along."""
        direct = and_(true(), *self.selection.conditions)
        if not self.selection.decision:
            return direct
        other = RECORD.alias()
        same_call = select(other.c.position).where(
            other.c.call == RECORD.c.call, other.c.decision == self.selection.decision
        )
        return and_(true(), *replace(self.selection, decision=None).conditions, same_call.exists())

    def entries(self, connection: Connection, size: int, on_progress: Progress, start: int = 0) -> Iterator[Entry]:
        within = RECORD.c.position.between(start, size - 1)
        for number, entry in enumerate(scan(connection, self.chosen, within, details=self.details)):
            if number % 2000 == 0:
                on_progress(entry.index, size)
            yield entry
