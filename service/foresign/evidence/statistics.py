"""Counting decisions. Dry runs are left out, as nothing was going to happen."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, literal_column, select

from foresign.model.times import stamp
from foresign.store.log import RECORD
from foresign.store.selection import Selection

REAL_DECISION = RECORD.c.rules.is_not(None)
MAX_BARS = 130
# A unit's name, the length of a time's text that names one, and a step that never skips one.
UNITS = (
    ("minute", 16, timedelta(minutes=1)),
    ("hour", 13, timedelta(hours=1)),
    ("day", 10, timedelta(days=1)),
    ("month", 7, timedelta(days=28)),
    ("year", 4, timedelta(days=365)),
)


@dataclass(frozen=True)
class Timeline:
    unit: str
    bars: dict[str, Counter[str]]
    """By period, how many calls got each decision."""

    @property
    def totals(self) -> Counter[str]:
        return sum(self.bars.values(), Counter())

    @property
    def peak(self) -> int:
        return max((bar.total() for bar in self.bars.values()), default=0)


def timeline(connection: Connection, selection: Selection, now: datetime) -> Timeline:
    where = [REAL_DECISION, *selection.conditions]
    first = connection.scalar(select(RECORD.c.time).where(*where).order_by(RECORD.c.position).limit(1))
    if first is None:
        return Timeline("hour", {})
    end = min(now, datetime.fromisoformat(selection.until) - timedelta(microseconds=1)) if selection.until else now
    start = min(datetime.fromisoformat(selection.since or first), end - timedelta(minutes=30))
    unit, length, step = next((it for it in UNITS if (end - start) / it[2] <= MAX_BARS), UNITS[-1])
    bars: dict[str, Counter[str]] = defaultdict(
        Counter, {name[:length]: Counter() for name in _steps(start, end, step)}
    )
    period = func.substr(RECORD.c.time, literal_column("1"), literal_column(str(length)))
    for name, decision, count in connection.execute(
        select(period, RECORD.c.decision, func.count()).where(*where).group_by(period, RECORD.c.decision)
    ):
        bars[name][decision] = count
    return Timeline(unit, dict(sorted(bars.items())))


def _steps(start: datetime, end: datetime, step: timedelta) -> Iterator[str]:
    while start < end:
        yield stamp(start)
        start += step
    yield stamp(end)


def hits_by_rule(connection: Connection, selection: Selection) -> Counter[str]:
    """How many calls each rule has had a part in deciding."""
    query = select(RECORD.c.rules, func.count()).where(REAL_DECISION, *selection.conditions).group_by(RECORD.c.rules)
    hits: Counter[str] = Counter()
    for rules, count in connection.execute(query):
        hits.update(dict.fromkeys(json.loads(rules), count))
    return hits
