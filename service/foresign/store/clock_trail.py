"""Where the clock has been, so that one which jumps and returns frees nothing.

After a jump back, nobody can tell at once whether the old time or the new one is wrong. So whatever restricts a caller
is kept by both, until the new time has run for as long as that restriction lasts.
A jump forward looks like time that has passed, so nothing is forgotten until the clock has stayed there for a day.
"""

from dataclasses import asdict, dataclass, replace
from datetime import datetime

from sqlalchemy import delete, insert, select, update

from foresign.model.times import MAX_SKEW_SECONDS, stamp
from foresign.store.log import Transaction
from foresign.store.tables import APPROVAL, CONSOLE_SESSION, ClockTrail, table_of

TRAIL = table_of(ClockTrail)
STEP_SECONDS = 60
"""Whoever relies on the trail brings it up to date at least this often."""
SETTLING_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Trail:
    last: str
    settling: str
    settled: str
    """A time that the clock passed at least a day ago."""
    left_at: str | None = None
    """A time that the clock had not passed when it last went back."""
    went_back_to: str | None = None

    def is_current(self, now: datetime) -> bool:
        return stamp(now, -STEP_SECONDS) < self.last <= stamp(now, MAX_SKEW_SECONDS)

    def went_back_within(self, seconds: float, now: datetime) -> bool:
        return self.went_back_to is not None and self.went_back_to > stamp(now, -seconds)

    def start_of(self, seconds: float, now: datetime) -> datetime:
        """When a restriction that lasts this long is taken to begin."""
        if self.left_at and self.went_back_within(seconds, now):
            return max(now, datetime.fromisoformat(self.left_at))
        return now

    def moved_to(self, now: datetime) -> "Trail":
        time = stamp(now)
        if self.last > stamp(now, MAX_SKEW_SECONDS):
            left_at = stamp(datetime.fromisoformat(self.last), STEP_SECONDS)
            return Trail(time, time, min(self.settled, time), left_at, time)
        if self.settling <= stamp(now, -SETTLING_SECONDS):
            return replace(self, last=time, settling=time, settled=self.settling)
        return replace(self, last=max(self.last, time))


def follow(transaction: Transaction) -> Trail:
    connection, time = transaction.connection, stamp(transaction.now)
    row = connection.execute(select(*(column for column in TRAIL.c if column.name != "id"))).mappings().first()
    before = Trail(**row) if row else Trail(time, time, time)
    if row and before.is_current(transaction.now):
        return before
    trail = before.moved_to(transaction.now)
    connection.execute(update(TRAIL) if row else insert(TRAIL).values(id=1), asdict(trail))
    if trail.last < before.last:  # what had expired stays so, and a sign-in's age can no longer be told
        had_expired = APPROVAL.c.state.in_(("pending", "approved")), APPROVAL.c.expires <= before.last
        connection.execute(update(APPROVAL).where(*had_expired).values(state="expired"))
        connection.execute(delete(CONSOLE_SESSION))
    return trail
