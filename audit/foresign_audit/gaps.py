"""Gaps: records that lack a detail which their body commits to, and the signed statements that can explain one."""

import re
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sized
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from foresign_audit.errors import VerificationError

Body = Mapping[str, Any]

COMPARED_FIELDS = ("type", "time", "principal", "capability", "call")
SELECTABLE_TYPES = frozenset({"decision", "outcome", "vote", "refusal", "pause", "grant", "export"})
"""What an erasure that lists no positions could reach."""


def has_gap(body: Body, details: Sized) -> bool:
    return len(details) < len(body.get("commitments", ()))


class Withheld:
    """The records whose details an export leaves out on purpose, as the line that its checkpoint signs."""

    MARK = "withheld "

    def __init__(self, positions: Iterable[int] = ()) -> None:
        self.count = 0
        self._hash = sha256()
        for position in positions:
            self.add(position)

    def add(self, position: int) -> None:
        self.count += 1
        self._hash.update(position.to_bytes(8))

    def __str__(self) -> str:
        return f"{self.MARK}{self.count} {self._hash.hexdigest()}"


class Gaps:
    """The gaps that no erasure has explained so far.

    An erasure comes after the records that it covers, and a whole log may be erased. So the gaps wait in a nameless
    SQLite database, which moves to a temporary file once it outgrows a few megabytes.
    """

    def __init__(self) -> None:
        self.erased = 0
        self.lost = 0
        """Those that an operator has recorded as found missing or damaged."""
        self._waiting = sqlite3.connect("", check_same_thread=False)
        self._waiting.row_factory = sqlite3.Row
        weakref.finalize(self, self._waiting.close)
        self._run(f"CREATE TABLE gap (position INTEGER PRIMARY KEY, is_total, thread, {', '.join(COMPARED_FIELDS)})")

    def see(self, position: int, body: Body, details: Sized) -> None:
        """Take the log's next record."""
        if has_gap(body, details):
            texts = body.get("approval") or body.get("first_attempt"), *map(body.get, COMPARED_FIELDS)
            row = position, not details, *[text if isinstance(text, str) else None for text in texts]
            self._run("INSERT OR IGNORE INTO gap VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
        if body.get("type") == "erasure":
            try:
                self._explain(body)
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
                raise VerificationError(f"record {position}, an erasure, is malformed") from None

    def __iter__(self) -> Iterator[int]:
        return (row["position"] for row in self._run("SELECT position FROM gap ORDER BY position"))

    def refuse_any(self) -> None:
        count, first = self._run("SELECT count(*), min(position) FROM gap").fetchone()
        if count:
            others = f" and of {count - 1:,} more" if count > 1 else ""
            raise VerificationError(f"details of record {first}{others} are missing, and no erasure record covers them")

    def _explain(self, erasure: Body) -> None:
        if "first" not in erasure:  # it reached only plans and checklists
            return
        # An erasure takes all of a record's details, so it never explains the absence of only some.
        for position in erasure["positions"] if "positions" in erasure else self._selected_by(erasure):
            self.erased += self._run("DELETE FROM gap WHERE position = ? AND is_total", int(position)).rowcount
        for position in erasure.get("lost", ()):
            self.lost += self._run("DELETE FROM gap WHERE position = ?", int(position)).rowcount

    def _selected_by(self, erasure: Body) -> list[int]:
        """Before 0.2.0, an erasure named only a stretch of the log, and the filters that chose within it."""
        ends, selection = (int(erasure["first"]), int(erasure["last"])), erasure["selection"]
        threads = {row["thread"] for row in self._run("SELECT thread FROM gap WHERE position IN (?, ?)", *ends)}
        threads.discard(None)
        return [
            gap["position"]
            for gap in self._run("SELECT * FROM gap WHERE position BETWEEN ? AND ?", *ends)
            if gap["type"] in SELECTABLE_TYPES
            and selection.get("since", "") <= gap["time"] < selection.get("until", "~")
            and all(fits(gap[name], selection[name]) for name in ("principal", "capability") if name in selection)
            and (not selection.get("calls") or gap["call"] in selection["calls"] or gap["thread"] in threads)
        ]

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._waiting.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise OSError(0, str(error), "the temporary folder") from None


def fits(name: str | None, pattern: str) -> bool:
    """Only `*` is special."""
    return name is not None and fnmatchcase(name, re.sub(r"[?\[]", r"[\g<0>]", pattern))
