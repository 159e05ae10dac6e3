"""A ledger in memory, on which replay and a shadow pack work history out again."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from foresign.model.history import EXACT
from foresign.model.principal import Caller


@dataclass
class _Window:
    entries: deque[tuple[datetime, Decimal]] = field(default_factory=deque)
    total: Decimal = Decimal(0)


class InMemoryLedger:
    def __init__(self) -> None:
        self.now = datetime.min.replace(tzinfo=UTC)
        """The time of the call that is being judged."""
        self._marks: dict[str, dict[tuple[str, str], datetime]] = defaultdict(dict)
        self._windows: dict[tuple[str, str], _Window] = defaultdict(_Window)

    def marks(self, principal: str, now: datetime) -> list[tuple[str, str]]:
        marks = self._marks[principal] = {mark: end for mark, end in self._marks[principal].items() if end > now}
        return list(marks)

    def total(self, principal: str, counter: str, since: datetime) -> Decimal:
        window = self._windows[principal, counter]
        while window.entries and window.entries[0][0] <= since:
            window.total = EXACT.subtract(window.total, window.entries.popleft()[1])
        return window.total

    def origins(self, scope: str, values: Collection[str], now: datetime) -> Mapping[str, str]:
        return {}  # the log does not have every result

    def mark(self, caller: Caller, tags: frozenset[str], lifetime: float) -> None:
        expires = self.now + timedelta(seconds=lifetime)
        self._marks[caller.principal.id] |= {(caller.history_scope, tag): expires for tag in tags}

    def count(self, principal: str, counter: str, amount: Decimal, window: float) -> None:
        counted = self._windows[principal, counter]
        counted.entries.append((self.now, amount))
        counted.total = EXACT.add(counted.total, amount)

    def clear(self, scope: str) -> None:
        for marks in self._marks.values():
            for mark in [mark for mark in marks if mark[0] == scope]:
                del marks[mark]

    def reset_counters(self, principal: str) -> None:
        for key in [key for key in self._windows if key[0] == principal]:
            del self._windows[key]
