"""Checking the stored log as an auditor would check an export."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from foresign.errors import StoreError
from foresign.model.times import stamp
from foresign.store.log import COPIED_FIELDS, RECORD, Log, look_up_columns
from foresign.store.records import ENTRIES, PAGE, Entry, newest_checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.record import check_details
from foresign_audit.tree import Tree, leaf_hash

STRETCH = 20_000
KEPT_BYTES = 12
ROWS = ENTRIES.add_columns(RECORD.c.leaf, *(RECORD.c[name] for name in (*COPIED_FIELDS, "rules")))
FAULTS = VerificationError, StoreError, ValueError, AttributeError, KeyError, TypeError


class SelfCheck:
    """Each record is read once, so only a new check notices a later change to an old record."""

    def __init__(self, log: Log) -> None:
        self.began = stamp(log.clock())
        self.fault: str | None = None
        self.size = 0
        self._log = log
        self._tree = Tree()
        self._verified = 0

    @property
    def checked(self) -> int:
        return self._tree.size

    @property
    def is_complete(self) -> bool:
        return self._verified == self.size > 0

    def entries(self, connection: Connection, most: int | None = None) -> Iterator[Entry]:
        """The next records, each once it has passed. They end at the first fault."""
        tree, note = self._tree, newest_checkpoint(connection)
        try:
            head = self._log.open_checkpoint(note)
            self.size, end = head.size, min(head.size, tree.size + (most or head.size))
            stretch = ROWS.where(RECORD.c.position.between(tree.size, end - 1)).order_by(RECORD.c.position)
            for row in connection.execute(stretch.execution_options(yield_per=PAGE)):
                if row[0] != tree.size:
                    break
                entry = _checked(row)
                self._passed(row[3])
                yield entry
            if tree.size != end:
                raise VerificationError("it is missing")
            if tree.size == head.size:
                if tree.root() != head.root:
                    raise VerificationError("the records up to here do not hash to the signed root")
                self._verified = head.size
        except FAULTS as error:
            self.fault = f"At record {self.checked:,}: {error}."

    def _passed(self, leaf: bytes) -> None:
        self._tree.append(leaf)


class Watch(SelfCheck):
    """A check that goes on as the log grows, and remembers enough to tell if a record has changed since."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._seen = bytearray()

    def advance(self) -> bool:
        """Return whether there is more to check."""
        if self.fault is None:
            with self._log.database.reading() as connection:
                for _ in self.entries(connection, STRETCH):
                    pass
        return self.fault is None and self.checked < self.size

    def altered_among(self, connection: Connection, entries: Iterable[Entry]) -> set[int]:
        rows = connection.execute(ROWS.where(RECORD.c.position.in_({entry.index for entry in entries})))
        if altered := {row[0] for row in rows if not self._is_as_seen(row)}:
            self.fault = self.fault or f"At record {min(altered):,}: it was altered."
        return altered

    def _is_as_seen(self, row: Sequence[Any]) -> bool:
        try:
            _checked(row)
        except FAULTS:
            return False
        return bytes(row[3]).startswith(self._seen[row[0] * KEPT_BYTES : (row[0] + 1) * KEPT_BYTES])

    def _passed(self, leaf: bytes) -> None:
        super()._passed(leaf)
        self._seen += leaf[:KEPT_BYTES]


def _checked(row: Sequence[Any]) -> Entry:
    position, body, details, leaf, *columns = row
    entry = Entry(position, body, details)
    # Look-ups rest on the columns, which no signature covers.
    if leaf != leaf_hash(body.encode()) or columns != [*look_up_columns(entry.body).values()]:
        raise VerificationError("it was altered")
    check_details(entry.body, entry.sealed)
    return entry
