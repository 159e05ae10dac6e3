"""Clearing away what has expired. The log keeps the story."""

from sqlalchemy import delete, select

from foresign.model.clock import stamp
from foresign.store.log import Transaction
from foresign.store.tables import Approval, Dispatch, Mark, Notice, Plan, Sighting, Tally, Visit, table_of

# People may still want to look at these, and a plan may still be running.
LINGER_SECONDS = 3600


def clear_expired(transaction: Transaction) -> None:
    connection, plan, dispatch = transaction.connection, table_of(Plan), table_of(Dispatch)
    now, a_while_ago = stamp(transaction.now), stamp(transaction.now, -LINGER_SECONDS)
    connection.execute(
        delete(dispatch).where(dispatch.c.plan.in_(select(plan.c.id).where(plan.c.expires <= a_while_ago)))
    )
    for model in (Plan, Approval, Mark, Sighting, Tally, Visit, Notice):
        table = table_of(model)
        connection.execute(delete(table).where(table.c.expires <= (a_while_ago if model in (Plan, Approval) else now)))
