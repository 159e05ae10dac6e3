"""Checking the stored log as an auditor would check an export."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from sqlalchemy import Connection, select

from foresign.errors import StoreError
from foresign.model.text import plural
from foresign.model.times import stamp
from foresign.store.log import COPIED_FIELDS, HEAD, RECORD, Log, look_up_columns
from foresign.store.records import ENTRIES, PAGE, Entry, newest_checkpoint, of_type, scan
from foresign_audit.errors import VerificationError
from foresign_audit.gaps import Gaps, has_gap
from foresign_audit.record import check_details
from foresign_audit.tree import Tree, leaf_hash

RECORDS_AT_ONCE = 20_000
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
        self._gaps = Gaps()
        self._verified = 0

    @property
    def checked(self) -> int:
        return self._tree.size

    @property
    def caveats(self) -> list[str]:
        """What a check that passed has not shown."""
        gone = {"were erased": self._gaps.erased, "were recorded as lost": self._gaps.lost}
        return [
            *(f"The details of {plural(count, 'record')} {how}." for how, count in gone.items() if count),
            "Only a checkpoint that was kept elsewhere can rule out a rollback.",
        ]

    @property
    def is_complete(self) -> bool:
        return self._verified == self.size > 0

    def entries(self, connection: Connection, most: int | None = None) -> Iterator[Entry]:
        """The next records, each once it has passed. They end at the first fault."""
        tree, note = self._tree, newest_checkpoint(connection)
        try:
            head = self._log.open_checkpoint(note)
            self.size, end = head.size, min(head.size, tree.size + (most or head.size))
            query = ROWS.where(RECORD.c.position.between(tree.size, end - 1)).order_by(RECORD.c.position)
            for row in connection.execute(query.execution_options(yield_per=PAGE)):
                if row[0] != tree.size:
                    break
                entry = _checked(row)
                self._gaps.see(entry.index, entry.body, entry.sealed)
                self._passed(row[3])
                yield entry
            if tree.size != end:
                raise VerificationError("it is missing")
            if tree.size == head.size:
                if tree.root() != head.root:
                    raise VerificationError("the records up to here do not hash to the signed root")
                self._conclude()
        except FAULTS as error:
            self.fault = f"At record {self.checked:,}: {error}."

    def run(self, connection: Connection, most: int | None = None) -> Self:
        for _ in self.entries(connection, most):
            pass
        return self

    def _conclude(self) -> None:
        try:
            self._gaps.refuse_any()
            self._verified = self.size
        except VerificationError as error:
            self.fault = f"The {error}."

    def _passed(self, leaf: bytes) -> None:
        self._tree.append(leaf)


class RunningCheck(SelfCheck):
    """A check that goes on as the log grows, and remembers enough to tell if a record has changed since."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self._seen = bytearray()

    def advance(self) -> bool:
        """Return whether there is more to check."""
        if self.fault is None:
            with self._log.database.reading() as connection:
                self.run(connection, RECORDS_AT_ONCE)
        return self.fault is None and self.checked < self.size

    def altered_among(self, connection: Connection, entries: Sequence[Entry]) -> set[int]:
        rows = connection.execute(ROWS.where(RECORD.c.position.in_({entry.index for entry in entries})))
        altered = {row[0] for row in rows if not self._is_as_seen(row)} | unexplained_among(connection, entries)
        if altered:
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


def unexplained_among(connection: Connection, entries: Iterable[Entry]) -> set[int]:
    """Those that lack details which no erasure record covers."""
    gaps, lacking = Gaps(), {entry.index: entry for entry in entries if has_gap(entry.body, entry.sealed)}
    if not lacking:
        return set()
    for entry in lacking.values():
        gaps.see(entry.index, entry.body, entry.sealed)
    signed_since = RECORD.c.position > min(lacking), RECORD.c.position < select(HEAD.c.size).scalar_subquery()
    for erasure in scan(connection, of_type("erasure"), *signed_since):
        ends = erasure.body.get("first", 0), erasure.body.get("last", -1)
        if any(ends[0] <= position <= ends[1] for position in lacking):
            for entry in scan(connection, RECORD.c.position.in_(ends)):  # they tell whose attempts it reached
                gaps.see(entry.index, entry.body, entry.sealed)
            gaps.see(erasure.index, erasure.body, erasure.sealed)
    return lacking.keys() & gaps


def _checked(row: Sequence[Any]) -> Entry:
    position, body, details, leaf, *columns = row
    entry = Entry(position, body, details)
    # Look-ups rest on the columns, which no signature covers.
    if leaf != leaf_hash(body.encode()) or columns != [*look_up_columns(entry.body).values()]:
        raise VerificationError("it was altered")
    check_details(entry.body, entry.sealed)
    return entry
