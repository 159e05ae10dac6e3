"""Which processes serve, and the calls that they have left without an outcome."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select, update

from foresign.model.text import JsonObject
from foresign.store.log import RECORD, Transaction
from foresign.store.records import DISPATCHED, HAS_OUTCOME, Entry, count, scan
from foresign.store.tables import Process, table_of

PROCESS = table_of(Process)


def register(transaction: Transaction, process: str, open_from: int) -> None:
    connection = transaction.connection
    if not connection.execute(update(PROCESS).where(PROCESS.c.id == process).values(open_from=open_from)).rowcount:
        connection.execute(insert(PROCESS), {"id": process, "open_from": open_from})


def registered(connection: Connection) -> dict[str, int]:
    return {row.id: row.open_from for row in connection.execute(select(PROCESS))}


def open_calls(connection: Connection, process: str, start: int) -> list[Entry]:
    theirs = RECORD.c.body.contains(f'"process":"{process}"', autoescape=True)
    is_open = RECORD.c.type == "decision", DISPATCHED, ~HAS_OUTCOME
    return list(scan(connection, RECORD.c.position >= start, theirs, *is_open, details=False))


def has_outcome(transaction: Transaction, call: str) -> bool:
    transaction.flush()
    return bool(count(transaction.connection, RECORD.c.call == call, RECORD.c.type == "outcome"))


def close_as_unknown(transaction: Transaction, decisions: Iterable[JsonObject]) -> None:
    for body in decisions:
        if not has_outcome(transaction, body["call"]):
            fields = {name: body[name] for name in ("call", "principal", "capability")}
            transaction.append("outcome", {**fields, "status": "unknown"})


def retire(transaction: Transaction, process: str) -> None:
    transaction.connection.execute(delete(PROCESS).where(PROCESS.c.id == process))
