"""The emergency stop."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from foresign.errors import CheckFailedError
from foresign.model.clock import stamp
from foresign.model.text import shorten, to_json, visible
from foresign.store import tables
from foresign.store.log import Transaction

PAUSE = tables.table_of(tables.Pause)
EVERYTHING = "everything"


@dataclass(frozen=True)
class Pause:
    target: str
    """`everything`, `principal NAME` or `upstream NAME`."""
    reason: str | None
    operator: str
    since: str


def target_of(principal: str | None = None, upstream: str | None = None) -> str:
    return f"principal {principal}" if principal else f"upstream {upstream}" if upstream else EVERYTHING


def in_force(connection: Connection) -> dict[str, Pause]:
    return {row["target"]: Pause(**row) for row in connection.execute(select(PAUSE).order_by(PAUSE.c.since)).mappings()}


def pause(transaction: Transaction, target: str, reason: str | None, operator: str) -> None:
    stop = Pause(target, visible(shorten(reason, 1000)) if reason else None, operator, stamp(transaction.now))
    transaction.connection.execute(delete(PAUSE).where(PAUSE.c.target == target))
    transaction.connection.execute(insert(PAUSE), vars(stop))
    _record(transaction, "paused", target, stop.reason, operator)


def resume(transaction: Transaction, target: str, reason: str | None, operator: str) -> None:
    if not transaction.connection.execute(delete(PAUSE).where(PAUSE.c.target == target)).rowcount:
        paused = ", ".join(in_force(transaction.connection)) or "nothing"
        raise CheckFailedError(f"there is no pause on {target}", advice=f"paused now: {paused}")
    _record(transaction, "resumed", target, reason, operator)


def _record(transaction: Transaction, event: str, target: str, reason: str | None, operator: str) -> None:
    details = {"reason": to_json(reason)} if reason else None
    transaction.append("pause", {"event": event, "target": target, "operator": operator}, details)
    transaction.revise()
