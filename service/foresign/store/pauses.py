"""The emergency stop."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from sqlalchemy import Connection, delete, insert, select, update

from foresign.errors import CheckFailedError
from foresign.model.people import may_be_same
from foresign.model.text import JsonObject, shorten, to_json, visible
from foresign.model.times import stamp
from foresign.store import grants, votes
from foresign.store.log import HEAD, RECORD, Transaction, new_revision
from foresign.store.records import of_type, scan
from foresign.store.tables import Pause, table_of

PAUSE = table_of(Pause)
EVERYTHING = "everything"


def target_of(principal: str | None = None, upstream: str | None = None) -> str:
    return f"principal {principal}" if principal else f"upstream {upstream}" if upstream else EVERYTHING


def targets_over(principal: str, capability: str) -> set[str]:
    return {EVERYTHING, target_of(principal=principal), target_of(upstream=capability.partition(".")[0])}


def in_force(connection: Connection) -> dict[str, Pause]:
    return {row["target"]: Pause(**row) for row in connection.execute(select(PAUSE).order_by(PAUSE.c.since)).mappings()}


def pause(transaction: Transaction, target: str, reason: str | None, operator: str) -> None:
    _record_pause(transaction, _put(transaction.connection, target, reason, operator, transaction.now))


def pause_unsigned(connection: Connection, target: str, reason: str | None, operator: str, now: datetime) -> None:
    """For an operator whose key cannot be used. Stopping is always safe, so it does not wait for its record."""
    _put(connection, target, reason, operator, now)
    connection.execute(update(HEAD).values(revision=new_revision()))


def unrecorded(connection: Connection) -> list[Pause]:
    def is_recorded(paused: Pause) -> bool:
        at_that_time = of_type("pause"), RECORD.c.time == paused.since
        return any(entry.body["target"] == paused.target for entry in scan(connection, *at_that_time, details=False))

    return [paused for paused in in_force(connection).values() if not is_recorded(paused)]


def record_unsigned(transaction: Transaction) -> None:
    transaction.flush()
    for paused in unrecorded(transaction.connection):
        _record_pause(transaction, paused, recorded_later=True)


def _put(connection: Connection, target: str, reason: str | None, operator: str, now: datetime) -> Pause:
    shown = visible(shorten(reason, 1000)) if reason else None  # a pause is never refused for its reason
    paused = Pause(target=target, reason=shown, operator=operator, since=stamp(now))
    connection.execute(delete(PAUSE).where(PAUSE.c.target == target))
    connection.execute(insert(PAUSE), paused.model_dump())
    return paused


def _record_pause(transaction: Transaction, paused: Pause, **more: bool) -> None:
    fields = {"event": "paused", "target": paused.target, "operator": paused.operator, **more}
    _record(transaction, fields, paused.reason, datetime.fromisoformat(paused.since))

    def is_stopped(grant: grants.Grant) -> bool:
        people = *grant.approvers, *grant.aliases
        return paused.target in targets_over(grant.principal, grant.capability) or is_on_person(paused, people)

    grants.end(transaction, is_stopped, "paused", paused.operator)
    votes.lapse(transaction, partial(is_on_person, paused), votes.PAUSED)


def is_on_person(paused: Pause, names: Iterable[str]) -> bool:
    kind, _, name = paused.target.partition(" ")
    return kind == "principal" and may_be_same([name], names)


def resume(transaction: Transaction, target: str, reason: str | None, operator: str) -> None:
    record_unsigned(transaction)
    if not transaction.connection.execute(delete(PAUSE).where(PAUSE.c.target == target)).rowcount:
        paused = ", ".join(in_force(transaction.connection)) or "nothing"
        raise CheckFailedError(f"there is no pause on {target}", advice=f"paused now: {paused}")
    _record(transaction, {"event": "resumed", "target": target, "operator": operator}, reason, transaction.now)


def _record(transaction: Transaction, fields: JsonObject, reason: str | None, time: datetime) -> None:
    transaction.append("pause", fields, {"reason": to_json(reason)} if reason else None, time=time)
    transaction.revise()
