"""Claiming a plan's step, in the transaction that decides to run it."""

from sqlalchemy import ColumnElement, Connection, insert, select

from foresign.model.call import Ruling, StepKey
from foresign.model.text import to_json
from foresign.store.tables import Dispatch, table_of

DISPATCH = table_of(Dispatch)


def row_of(key: StepKey) -> ColumnElement[bool]:
    return (DISPATCH.c.plan == key.plan) & (DISPATCH.c.step == key.step)


def is_claimed(connection: Connection, key: StepKey) -> bool:
    return connection.execute(select(DISPATCH.c.plan).where(row_of(key))).first() is not None


def claim(connection: Connection, key: StepKey, ruling: Ruling) -> None:
    row = {"plan": key.plan, "step": key.step, "ruling": to_json(ruling.as_step_json()), "status": "dispatched"}
    connection.execute(insert(DISPATCH), row)
