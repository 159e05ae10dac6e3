"""What shadow packs have found, by version, from every process."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from foresign.model.text import JsonObject
from foresign.model.times import stamp
from foresign.store.log import Transaction
from foresign.store.tables import ShadowChange, ShadowPack, table_of

PACK, CHANGE = table_of(ShadowPack), table_of(ShadowChange)


@dataclass
class Findings:
    judged: int = 0
    retraced: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    changes: list[JsonObject] = field(default_factory=list)


class Group(NamedTuple):
    kind: str
    capability: str
    before: str
    after: str
    calls: int
    latest: int


def note_loaded(transaction: Transaction, digest: str, problem: str | None) -> None:
    _ensure(transaction, digest)
    values = {"last_loaded": stamp(transaction.now), "problem": problem}
    transaction.connection.execute(update(PACK).where(PACK.c.digest == digest), values)


def add(transaction: Transaction, digest: str, found: Findings) -> None:
    so_far = _ensure(transaction, digest)
    totals = {"judged": so_far.judged + found.judged, "retraced": so_far.retraced + found.retraced}
    skipped = dict(Counter(so_far.skipped) + found.skipped)
    transaction.connection.execute(update(PACK).where(PACK.c.digest == digest), {**totals, "skipped": skipped})
    rows = [
        {name: change[name] for name in ("record", "kind", "capability")}
        | {"digest": digest, "before": change["before_terms"], "after": change["after_terms"], "entry": change}
        for change in found.changes
    ]
    if rows:
        transaction.connection.execute(insert(CHANGE), rows)


def latest(connection: Connection) -> ShadowPack | None:
    row = connection.execute(select(PACK).order_by(PACK.c.last_loaded.desc()).limit(1)).mappings().first()
    return ShadowPack(**row) if row else None


def missed(connection: Connection) -> int:
    """The calls that came while no version could be loaded, over all time."""
    return sum((connection.scalar(select(PACK.c.skipped).where(PACK.c.digest == "")) or {}).values())


def groups(connection: Connection, digest: str) -> list[Group]:
    """The commonest first."""
    alike = CHANGE.c.kind, CHANGE.c.capability, CHANGE.c.before, CHANGE.c.after
    query = select(*alike, func.count(), func.max(CHANGE.c.record)).where(CHANGE.c.digest == digest).group_by(*alike)
    return [Group(*row) for row in connection.execute(query.order_by(func.count().desc(), *alike))]


def changes(connection: Connection, digest: str, kind: str) -> Iterator[JsonObject]:
    query = select(CHANGE.c.entry).where(CHANGE.c.digest == digest, CHANGE.c.kind == kind).order_by(CHANGE.c.record)
    yield from connection.scalars(query.execution_options(yield_per=1000))


def _ensure(transaction: Transaction, digest: str) -> ShadowPack:
    if row := transaction.connection.execute(select(PACK).where(PACK.c.digest == digest)).mappings().first():
        return ShadowPack(**row)
    now = stamp(transaction.now)
    new = ShadowPack(digest=digest, first_loaded=now, last_loaded=now, problem=None, judged=0, retraced=0, skipped={})
    transaction.connection.execute(insert(PACK), new.model_dump())
    return new
