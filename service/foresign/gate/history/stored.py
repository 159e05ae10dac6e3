"""The ledger in the database: each scope's tags and sightings, and each principal's counters."""

from collections.abc import Collection, Mapping, MutableMapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from foresign.errors import ForesignError
from foresign.facts.declared.destinations import ANYTHING_ELSE
from foresign.model.history import EXACT, Origin
from foresign.model.principal import Caller
from foresign.model.text import JsonObject, shorten
from foresign.model.times import MAX_SKEW_SECONDS, stamp
from foresign.store.clock_trail import Trail, follow
from foresign.store.keys import KeyFile
from foresign.store.log import Transaction
from foresign.store.tables import Mark, Sighting, Tally, table_of

MARK, SIGHTING, TALLY = table_of(Mark), table_of(Sighting), table_of(Tally)
MAX_SIGHTINGS = 10_000
MAX_SPARE_SECONDS = 60

Marked = MutableMapping[tuple[str, frozenset[str]], tuple[int, datetime]]
"""Tags that this process has stored: under which revision, as clearing is one, and until when."""


def _live(table: Table) -> ColumnElement[bool]:
    return table.c.expires > bindparam("now")


MARKS = select(MARK.c.scope, MARK.c.tag).where(MARK.c.principal == bindparam("principal"), _live(MARK))
ORIGINS = select(SIGHTING.c.digest, SIGHTING.c.origin).where(
    SIGHTING.c.scope == bindparam("scope"), SIGHTING.c.digest.in_(bindparam("digests", expanding=True)), _live(SIGHTING)
)
ONE_COUNTER = (TALLY.c.principal == bindparam("principal")) & (TALLY.c.counter == bindparam("counter"))
SINCE = TALLY.c.time > bindparam("since")
FIRST_SINCE = select(TALLY.c.before).where(ONE_COUNTER, SINCE).order_by(TALLY.c.time).limit(1)
NEWEST = select(TALLY.c.time, TALLY.c.after).where(ONE_COUNTER).order_by(TALLY.c.time.desc()).limit(1)


class StoredLedger:
    """As one snapshot shows it. A tally is a running total, so any window's sum is the difference of two rows."""

    def __init__(self, connection: Connection, keys: KeyFile) -> None:
        self._connection = connection
        self._keys = keys
        self._starts: dict[tuple[str, str, datetime], Decimal] = {}
        self._ends: dict[tuple[str, str], tuple[str, Decimal]] = {}

    def marks(self, principal: str, now: datetime) -> list[tuple[str, str]]:
        return [
            (row.scope, row.tag) for row in self._connection.execute(MARKS, {"principal": principal, "now": stamp(now)})
        ]

    def total(self, principal: str, counter: str, since: datetime) -> Decimal:
        _, end = self._end(principal, counter)
        if (key := (principal, counter, since)) not in self._starts:
            first = self._connection.scalar(
                FIRST_SINCE, {"principal": principal, "counter": counter, "since": stamp(since)}
            )
            self._starts[key] = end if first is None else Decimal(first)
        return EXACT.subtract(end, self._starts[key])

    def origins(self, scope: str, values: Collection[str], now: datetime) -> dict[str, str]:
        by_digest = {digest_in(self._keys, scope, value): value for value in values}
        return {
            by_digest[digest]: origin for digest, origin in _origins(self._connection, scope, by_digest, now).items()
        }

    def _end(self, principal: str, counter: str) -> tuple[str, Decimal]:
        """The time of the newest count, and the running total."""
        if (principal, counter) not in self._ends:
            row = self._connection.execute(NEWEST, {"principal": principal, "counter": counter}).first()
            self._ends[principal, counter] = (row.time, Decimal(row.after)) if row else ("", Decimal(0))
        return self._ends[principal, counter]


class OpenLedger(StoredLedger):
    """The same, in a transaction that may add to it."""

    def __init__(self, transaction: Transaction, marked: Marked, trail: Trail) -> None:
        super().__init__(transaction.connection, transaction.keys)
        self._transaction = transaction
        self._marked = marked
        self._trail = trail

    def mark(self, caller: Caller, tags: frozenset[str], lifetime: float) -> None:
        """A tag is stored with time to spare, so that most calls need not store it again."""
        transaction, scope = self._transaction, caller.history_scope
        expires = self._trail.start_of(lifetime, transaction.now) + timedelta(seconds=lifetime)
        until = expires + timedelta(seconds=min(MAX_SPARE_SECONDS, lifetime / 10))
        revision, stored_until = self._marked.get((scope, tags), (None, expires))
        if revision == transaction.revision and expires < stored_until <= until:
            return
        row = {"scope": scope, "principal": caller.principal.id, "expires": stamp(until)}
        self._connection.execute(delete(MARK).where(MARK.c.scope == scope, MARK.c.tag.in_(tags)))
        self._connection.execute(insert(MARK), [{**row, "tag": tag} for tag in tags])
        from_ahead = MARK.c.scope == scope, MARK.c.expires > stamp(until, MAX_SKEW_SECONDS)
        self._connection.execute(update(MARK).where(*from_ahead).values(expires=stamp(until)))
        transaction.on_commit.append(partial(self._marked.__setitem__, (scope, tags), (transaction.revision, until)))

    def total(self, principal: str, counter: str, since: datetime) -> Decimal:
        self._bring_back(principal, counter, (self._transaction.now - since).total_seconds())
        return super().total(principal, counter, since)

    def count(self, principal: str, counter: str, amount: Decimal, window: float) -> None:
        self._bring_back(principal, counter, window)
        last, before = self._end(principal, counter)
        start = self._trail.start_of(window, self._transaction.now)
        # Times must rise along with the total, even when two replicas' clocks disagree.
        time = max(stamp(start), last and stamp(datetime.fromisoformat(last), 1e-6))
        self._put(
            principal, counter, time, before, EXACT.add(before, amount), stamp(datetime.fromisoformat(time), window)
        )

    def _bring_back(self, principal: str, counter: str, window: float) -> None:
        """Counts that lie ahead stay in the window. A clock that keeps behind them for all of it is believed."""
        now, (last, end) = self._transaction.now, self._end(principal, counter)
        if last <= stamp(now, MAX_SKEW_SECONDS) or (trail := follow(self._transaction)).went_back_within(window, now):
            return
        theirs = TALLY.c.principal == principal, TALLY.c.counter == counter
        if trail.left_at and trail.left_at > stamp(now, window):  # it has not returned, so these are a window old
            self._connection.execute(delete(TALLY).where(*theirs, TALLY.c.time < trail.left_at))
        ahead = *theirs, TALLY.c.time >= stamp(now)
        before = self._connection.scalar(select(TALLY.c.before).where(*ahead).order_by(TALLY.c.time).limit(1))
        self._connection.execute(delete(TALLY).where(*ahead))
        self._put(principal, counter, stamp(now), Decimal(before or end), end, stamp(now, window))
        self._transaction.append("history", {"event": "counts_brought_back", "principal": principal, "name": counter})

    def _put(self, principal: str, counter: str, time: str, before: Decimal, after: Decimal, expires: str) -> None:
        row = {"principal": principal, "counter": counter, "time": time, "expires": expires}
        self._transaction.database.insert(TALLY, [{**row, '"before"': str(before), '"after"': str(after)}])
        self._ends[principal, counter] = time, after


def digest_in(keys: KeyFile, scope: str, value: str) -> str:
    return keys.keyed_hash(f"{scope}\0{value}")[:32]


def _origins(connection: Connection, scope: str, digests: Collection[str], now: datetime) -> dict[str, str]:
    return dict(connection.execute(ORIGINS, {"scope": scope, "digests": list(digests), "now": stamp(now)}).all())


def sight(transaction: Transaction, scope: str, origins: Mapping[str, Origin], expires: str) -> None:
    """Keyed by digest. A trusted sighting outranks an untrusted one, and is the last to make room."""
    connection, theirs = transaction.connection, SIGHTING.c.scope == scope
    anything_else = digest_in(transaction.keys, scope, ANYTHING_ELSE)

    def put(fresh: Mapping[str, Origin]) -> None:
        row = {"scope": scope, "seen": stamp(transaction.now), "expires": expires}
        connection.execute(delete(SIGHTING).where(theirs, SIGHTING.c.digest.in_(fresh)))
        connection.execute(
            insert(SIGHTING), [{**row, "digest": digest, "origin": origin} for digest, origin in fresh.items()]
        )

    known = _origins(connection, scope, origins, transaction.now)
    if fresh := {
        digest: origin
        for digest, origin in origins.items()
        if origin is Origin.TRUSTED or known.get(digest) != "trusted"
    }:
        put(fresh)
        is_live = SIGHTING.c.expires > stamp(transaction.now)
        by_worth = select(SIGHTING.c.digest).where(theirs, is_live, SIGHTING.c.digest != anything_else)
        surplus = by_worth.order_by(SIGHTING.c.origin, SIGHTING.c.seen.desc()).offset(MAX_SIGHTINGS)
        if connection.execute(delete(SIGHTING).where(theirs, SIGHTING.c.digest.in_(surplus))).rowcount:
            put({anything_else: Origin.UNTRUSTED})


def keep_counts(transaction: Transaction, counter: str, window: float) -> None:
    """For a window that may have grown."""
    expires = stamp(transaction.now, window)
    change = update(TALLY).where(TALLY.c.counter == counter, TALLY.c.expires < expires).values(expires=expires)
    transaction.connection.execute(change)


def scopes(connection: Connection, now: datetime) -> list[JsonObject]:
    found: dict[str, JsonObject] = {}
    for row in connection.execute(
        select(MARK).where(_live(MARK)).order_by(MARK.c.scope, MARK.c.tag), {"now": stamp(now)}
    ):
        entry = found.setdefault(row.scope, {"scope": row.scope, "principal": row.principal, "tags": []})
        entry["tags"].append(row.tag)
    return list(found.values())


def clear(transaction: Transaction, name: str, operator: str) -> list[JsonObject]:
    """Clear the scope with this name, or every scope of the principal with this name."""
    chosen = [
        row for row in scopes(transaction.connection, transaction.now) if name in (row["scope"], row["principal"])
    ]
    if not chosen:
        raise ForesignError(f"{shorten(name)!r} has no tags", advice="see `foresign history list`, or add --counters")
    for entry in chosen:
        for table in (MARK, SIGHTING):
            transaction.connection.execute(delete(table).where(table.c.scope == entry["scope"]))
        transaction.append("history", {"event": "cleared", **entry, "operator": operator})
    transaction.revise()
    return chosen


def reset_counters(transaction: Transaction, principal: str, operator: str) -> None:
    if not transaction.connection.execute(delete(TALLY).where(TALLY.c.principal == principal)).rowcount:
        raise ForesignError(f"nothing is counted for the principal {shorten(principal)!r}")
    transaction.append("history", {"event": "counters_reset", "principal": principal, "operator": operator})
