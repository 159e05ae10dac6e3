"""Stored history: each scope's tags and sightings, and each principal's counters."""

from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, insert, select, update

from foresign.errors import ForesignError
from foresign.model.clock import stamp
from foresign.model.history import EXACT, Origin
from foresign.model.text import JsonObject, shorten
from foresign.store.log import Transaction
from foresign.store.tables import Mark, Sighting, Tally, table_of

MARK, SIGHTING, TALLY = table_of(Mark), table_of(Sighting), table_of(Tally)
MAX_SIGHTINGS = 10_000


def _live(table: Table, now: datetime) -> ColumnElement[bool]:
    return table.c.expires.is_(None) | (table.c.expires > stamp(now))


def tags_in(connection: Connection, scope: str, now: datetime) -> frozenset[str]:
    return frozenset(connection.scalars(select(MARK.c.tag).where(MARK.c.scope == scope, _live(MARK, now))))


def mark(connection: Connection, scope: str, principal: str, tags: Collection[str], expires: str | None) -> None:
    connection.execute(delete(MARK).where(MARK.c.scope == scope, MARK.c.tag.in_(tags)))
    connection.execute(
        insert(MARK), [{"scope": scope, "tag": it, "principal": principal, "expires": expires} for it in tags]
    )


def origins_of(connection: Connection, scope: str, digests: Collection[str], now: datetime) -> dict[str, str]:
    wanted = SIGHTING.c.scope == scope, SIGHTING.c.digest.in_(digests), _live(SIGHTING, now)
    return {
        it.digest: it.origin for it in connection.execute(select(SIGHTING.c.digest, SIGHTING.c.origin).where(*wanted))
    }


def sight(transaction: Transaction, scope: str, origins: Mapping[str, Origin], expires: str | None) -> None:
    """A trusted sighting outranks an untrusted one, and is the last to make room."""
    connection, theirs, seen = transaction.connection, SIGHTING.c.scope == scope, stamp(transaction.now)
    known = origins_of(connection, scope, list(origins), transaction.now)
    if fresh := {digest: it for digest, it in origins.items() if it is Origin.TRUSTED or digest not in known}:
        connection.execute(delete(SIGHTING).where(theirs, SIGHTING.c.digest.in_(fresh)))
        rows = [
            {"scope": scope, "digest": digest, "origin": it, "seen": seen, "expires": expires}
            for digest, it in fresh.items()
        ]
        connection.execute(insert(SIGHTING), rows)
        by_worth = select(SIGHTING.c.digest).where(theirs).order_by(SIGHTING.c.origin, SIGHTING.c.seen.desc())
        connection.execute(delete(SIGHTING).where(theirs, SIGHTING.c.digest.in_(by_worth.offset(MAX_SIGHTINGS))))


def _edge(connection: Connection, principal: str, counter: str, after: str | None = None) -> Row[Any] | None:
    """The newest row or, given a time, the first one after it."""
    rows = select(TALLY).where(TALLY.c.principal == principal, TALLY.c.counter == counter).limit(1)
    query = rows.where(TALLY.c.time > after).order_by(TALLY.c.time) if after else rows.order_by(TALLY.c.time.desc())
    return connection.execute(query).first()


def total(connection: Connection, principal: str, counter: str, since: str) -> Decimal:
    first = _edge(connection, principal, counter, since)
    last = first and _edge(connection, principal, counter)
    return EXACT.subtract(Decimal(last.after), Decimal(first.before)) if first and last else Decimal(0)


def count(transaction: Transaction, principal: str, counter: str, amount: Decimal, window: float) -> None:
    last = _edge(transaction.connection, principal, counter)
    before = Decimal(last.after if last else 0)
    # Times must rise along with the total, even when two replicas' clocks disagree.
    time = max(stamp(transaction.now), stamp(datetime.fromisoformat(last.time), 1e-6) if last else "")
    totals = {"before": str(before), "after": str(EXACT.add(before, amount))}
    row = {
        "principal": principal,
        "counter": counter,
        "time": time,
        "expires": stamp(datetime.fromisoformat(time), window),
    }
    transaction.connection.execute(insert(TALLY), {**row, **totals})


def keep_counts(transaction: Transaction, counter: str, window: float) -> None:
    """For a window that may have grown."""
    transaction.connection.execute(
        update(TALLY).where(TALLY.c.counter == counter).values(expires=stamp(transaction.now, window))
    )


def scopes(connection: Connection, now: datetime) -> list[JsonObject]:
    found: dict[str, JsonObject] = {}
    for row in connection.execute(select(MARK).where(_live(MARK, now)).order_by(MARK.c.scope, MARK.c.tag)):
        found.setdefault(row.scope, {"scope": row.scope, "principal": row.principal, "tags": []})["tags"].append(
            row.tag
        )
    return list(found.values())


def clear(transaction: Transaction, name: str, operator: str) -> list[JsonObject]:
    """Clear the scope with this name, or every scope of the principal with this name."""
    chosen = [it for it in scopes(transaction.connection, transaction.now) if name in (it["scope"], it["principal"])]
    if not chosen:
        raise ForesignError(f"{shorten(name)!r} has no tags", advice="see `foresign history list`")
    for entry in chosen:
        forget(transaction.connection, entry["scope"])
        transaction.append("history", {"event": "cleared", **entry, "operator": operator})
    transaction.revise()
    return chosen


def forget(connection: Connection, scope: str) -> None:
    for table in (MARK, SIGHTING):
        connection.execute(delete(table).where(table.c.scope == scope))


def set_expiry(connection: Connection, scope: str, expires: str | None) -> None:
    for table in (MARK, SIGHTING):
        connection.execute(update(table).where(table.c.scope == scope).values(expires=expires))
