"""Claiming a plan's step, in the transaction that decides to run it."""

import json

from sqlalchemy import ColumnElement, Connection, insert, select

from foresign.model.call import Ruling, StepKey
from foresign.model.text import to_json
from foresign.store.tables import Dispatch, StoredPlan, table_of

DISPATCH, PLAN = table_of(Dispatch), table_of(StoredPlan)


def row_of(key: StepKey) -> ColumnElement[bool]:
    return (DISPATCH.c.plan == key.plan) & (DISPATCH.c.step == key.step)


def is_claimed(connection: Connection, key: StepKey) -> bool:
    return connection.execute(select(DISPATCH.c.plan).where(row_of(key))).first() is not None


def claimed_steps(connection: Connection, plan: str) -> set[str]:
    return set(connection.scalars(select(DISPATCH.c.step).where(DISPATCH.c.plan == plan)))


def claim(connection: Connection, key: StepKey, ruling: Ruling, grounds: str) -> None:
    row = {"plan": key.plan, "step": key.step, "ruling": to_json(ruling.as_step_json()), "grounds": grounds}
    connection.execute(insert(DISPATCH), {**row, "status": "dispatched"})


def stored_step(connection: Connection, key: StepKey) -> Dispatch | None:
    """It holds the step's result, so only the gate asks for it."""
    row = connection.execute(select(DISPATCH).where(row_of(key))).mappings().first()
    return Dispatch(**row) if row else None


def rules_of(step: Dispatch) -> tuple[str, ...]:
    return tuple(json.loads(step.ruling)["rules"])
