"""Events on their way to webhooks. They are queued in the transaction that causes them, so none is lost."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from foresign.model.clock import new_id
from foresign.model.text import JsonObject, to_json
from foresign.model.times import stamp
from foresign.store.log import Transaction
from foresign.store.tables import Notice, table_of

NOTICE = table_of(Notice)
BATCH = 20
LONGEST_PAUSE = 600


def post(transaction: Transaction, webhooks: Iterable[str], kind: str, data: JsonObject, expires: str) -> None:
    now = stamp(transaction.now)
    event = to_json({"type": kind, "timestamp": now, "data": data})
    for webhook in webhooks:
        row = {"id": new_id("msg"), "webhook": webhook, "event": event, "attempts": 0, "due": now, "expires": expires}
        transaction.connection.execute(insert(NOTICE), row)


def _due(webhook: str, now: datetime) -> ColumnElement[bool]:
    return (NOTICE.c.webhook == webhook) & (NOTICE.c.due <= stamp(now)) & (NOTICE.c.expires > stamp(now))


def any_due(connection: Connection, webhook: str, now: datetime) -> bool:
    return connection.execute(select(NOTICE.c.id).where(_due(webhook, now)).limit(1)).first() is not None


def take(transaction: Transaction, webhook: str, lease: float) -> list[Notice]:
    """No other process sends these until the lease ends."""
    query = select(NOTICE).where(_due(webhook, transaction.now)).order_by(NOTICE.c.id).limit(BATCH)
    notices = [Notice(**row) for row in transaction.connection.execute(query).mappings()]
    taken = update(NOTICE).where(NOTICE.c.id.in_([notice.id for notice in notices]))
    transaction.connection.execute(taken, {"due": stamp(transaction.now, lease)})
    return notices


def record_attempt(transaction: Transaction, notice: Notice, *, delivered: bool) -> None:
    if delivered:
        transaction.connection.execute(delete(NOTICE).where(NOTICE.c.id == notice.id))
        return
    due = stamp(transaction.now, min(2**notice.attempts, LONGEST_PAUSE))
    transaction.connection.execute(
        update(NOTICE).where(NOTICE.c.id == notice.id), {"due": due, "attempts": notice.attempts + 1}
    )


def postpone(transaction: Transaction, webhook: str, seconds: float) -> None:
    """For every process, as the receiver has asked."""
    due = stamp(transaction.now, seconds)
    transaction.connection.execute(update(NOTICE).where(NOTICE.c.webhook == webhook, NOTICE.c.due < due), {"due": due})
