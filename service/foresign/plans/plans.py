"""Stored plans. A plan belongs to the principal and scope that made it, and nobody else can tell that it exists."""

import json
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select, update

from foresign.config import Config
from foresign.errors import HandlerError
from foresign.model.call import StepKey
from foresign.model.clock import new_id, stamp
from foresign.model.principal import Caller
from foresign.model.text import JsonObject, digest_of, to_json
from foresign.plans.plan import Plan, Step, make_steps
from foresign.plans.report import StepReport
from foresign.store.claims import DISPATCH, row_of
from foresign.store.log import Transaction
from foresign.store.overview import PLAN
from foresign.store.store import Store

INLINE_OBJECTIVE = "Inline steps"


def plan_from(row: Any) -> Plan:
    return Plan(row.id, json.loads(row.objective), [Step(**step) for step in json.loads(row.steps)], row.created)


def dispatched_steps(connection: Connection, plan: Plan) -> dict[str, StepReport]:
    rows = {row.step: row for row in connection.execute(select(DISPATCH).where(DISPATCH.c.plan == plan.id))}
    return {
        step.id: StepReport.stored(step, json.loads(row.ruling), json.loads(row.report or "null"))
        for step in plan.steps
        if (row := rows.get(step.id))
    }


class Plans:
    def __init__(self, store: Store, config: Config) -> None:
        self.limits = config.limits
        self._store = store
        self._lifetime = config.planning.plans_expire

    async def create(self, caller: Caller, objective: str, drafts: list[JsonObject]) -> Plan:
        steps = make_steps(drafts, self.limits)
        return await self._store.write(lambda transaction: self._insert(transaction, caller, objective, steps))

    async def for_inline_steps(self, caller: Caller, drafts: list[JsonObject]) -> Plan:
        """Sending a held plan's steps again resumes that plan. Otherwise the same steps are a new piece of work."""
        steps = make_steps(drafts, self.limits)

        def find_or_insert(transaction: Transaction) -> Plan:
            held = self._find(transaction.connection, caller, PLAN.c.held & (PLAN.c.digest == _digest(steps)))
            return held or self._insert(transaction, caller, INLINE_OBJECTIVE, steps)

        return await self._store.write(find_or_insert)

    async def get(self, caller: Caller, plan_id: str) -> Plan:
        if plan_id.isprintable() and (
            plan := await self._store.read(lambda connection: self._find(connection, caller, PLAN.c.id == plan_id))
        ):
            return plan
        raise HandlerError("plan_id not found in this session")

    async def dispatched(self, plan: Plan) -> dict[str, StepReport]:
        return await self._store.read(lambda connection: dispatched_steps(connection, plan))

    async def save_report(self, plan: Plan, report: StepReport) -> None:
        change = update(DISPATCH).where(row_of(StepKey(plan.id, report.step.id)))
        values = {"status": report.status, "report": to_json(report.as_json())}
        await self._store.write(lambda transaction: transaction.connection.execute(change, values))

    async def mark_held(self, plan: Plan, held: bool) -> None:
        change = update(PLAN).where(PLAN.c.id == plan.id, PLAN.c.held != held).values(held=held)
        await self._store.write(lambda transaction: transaction.connection.execute(change))

    def _find(self, connection: Connection, caller: Caller, which: ColumnElement[bool]) -> Plan | None:
        theirs = (PLAN.c.scope == caller.scope) & (PLAN.c.principal == caller.principal.id)
        query = select(PLAN).where(which, theirs, PLAN.c.expires > stamp(self._store.log.clock()))
        row = connection.execute(query.order_by(PLAN.c.id.desc()).limit(1)).first()
        return plan_from(row) if row else None

    def _insert(self, transaction: Transaction, caller: Caller, objective: str, steps: list[Step]) -> Plan:
        plan = Plan(new_id("plan"), objective, steps, stamp(transaction.now))
        row = {
            "id": plan.id,
            "principal": caller.principal.id,
            "scope": caller.scope,
            "objective": to_json(objective),
            "steps": to_json([vars(step) for step in steps]),
            "digest": _digest(steps),
            "held": False,
            "created": plan.created,
            "expires": stamp(transaction.now, self._lifetime),
        }
        transaction.connection.execute(insert(PLAN), row)
        return plan


def _digest(steps: list[Step]) -> str:
    """A model that retries often rewords its descriptions, so only what would run counts."""
    return digest_of([[step.id, step.capability, step.input] for step in steps])
