"""Stored plans. A plan belongs to the principal and scope that made it, and nobody else can tell that it exists."""

import json
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select, update

from foresign.config import Config
from foresign.errors import HandlerError
from foresign.gate.gate import Gate
from foresign.model.call import StepKey
from foresign.model.clock import new_id, stamp
from foresign.model.principal import Caller
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, digest_of, to_json
from foresign.plans.plan import Plan, Step, make_steps
from foresign.plans.report import StepReport
from foresign.store.claims import DISPATCH, row_of
from foresign.store.log import Transaction
from foresign.store.overview import PLAN
from foresign.store.store import Store

MAX_KEPT = 1000
SECRET_FAULT = "this plan has a secret argument, so it resumes only in the process that first took it"  # noqa: S105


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
    """What holds a secret is kept whole only in this process's memory."""

    def __init__(self, store: Store, gate: Gate, config: Config) -> None:
        self.limits = config.limits
        self._store = store
        self._gate = gate
        self._lifetime = config.planning.plans_expire
        self._secret_steps: dict[str, list[Step]] = {}
        self._secret_reports: dict[str, dict[str, StepReport]] = {}

    async def create(self, caller: Caller, objective: str, drafts: list[JsonObject], *, resume: bool = False) -> Plan:
        """With `resume`, a held plan that has these steps is returned. Otherwise the same steps are new work."""
        steps = make_steps(drafts, self.limits)
        secrets = await self._gate.secrets_in([(step.capability, step.input) for step in steps])
        # A model that retries often rewords its descriptions, so only what would run counts.
        digest = self._store.log.keys.keyed_hash(digest_of([[step.id, step.capability, step.input] for step in steps]))

        def find_or_insert(transaction: Transaction) -> Plan:
            held = resume and self._find(transaction.connection, caller, PLAN.c.held & (PLAN.c.digest == digest))
            return held or self._insert(transaction, caller, _storable(objective, steps, secrets, transaction), digest)

        plan = replace(await self._store.write(find_or_insert), objective=objective, steps=steps)
        if any(secrets):
            self._keep(self._secret_steps, plan.id, steps)
        return plan

    async def get(self, caller: Caller, plan_id: str) -> Plan:
        if plan_id.isprintable() and (
            plan := await self._store.read(lambda connection: self._find(connection, caller, PLAN.c.id == plan_id))
        ):
            if all(step.fault != SECRET_FAULT for step in plan.steps):  # it had no secret, or it has been erased
                self._secret_steps.pop(plan.id, None)
            steps = self._secret_steps.get(plan.id, plan.steps)
            if any(step.fault == SECRET_FAULT for step in steps):
                raise HandlerError(SECRET_FAULT)
            return replace(plan, steps=steps)
        raise HandlerError("plan_id not found in this session")

    async def dispatched(self, plan: Plan) -> dict[str, StepReport]:
        stored = await self._store.read(lambda connection: dispatched_steps(connection, plan))
        return stored | self._secret_reports.get(plan.id, {})

    async def save_report(self, plan: Plan, report: StepReport, hidden: Hidden | None) -> None:
        values: JsonObject = {"status": report.status, "report": to_json(report.as_json())}
        if hidden and hidden.scrub([report.output, report.error]) != [report.output, report.error]:
            values["report"] = None
            reports = {**self._secret_reports.get(plan.id, {}), report.step.id: replace(report, from_earlier_run=True)}
            self._keep(self._secret_reports, plan.id, reports)
        change = update(DISPATCH).where(row_of(StepKey(plan.id, report.step.id)))
        await self._store.write(lambda transaction: transaction.connection.execute(change, values))

    async def mark_held(self, plan: Plan, held: bool) -> None:
        change = update(PLAN).where(PLAN.c.id == plan.id, PLAN.c.held != held).values(held=held)
        await self._store.write(lambda transaction: transaction.connection.execute(change))

    def _find(self, connection: Connection, caller: Caller, which: ColumnElement[bool]) -> Plan | None:
        theirs = (PLAN.c.scope == caller.scope) & (PLAN.c.principal == caller.principal.id)
        query = select(PLAN).where(which, theirs, PLAN.c.expires > stamp(self._store.log.clock()))
        row = connection.execute(query.order_by(PLAN.c.id.desc()).limit(1)).first()
        return plan_from(row) if row else None

    def _insert(self, transaction: Transaction, caller: Caller, plan: Plan, digest: str) -> Plan:
        row = {
            "id": plan.id,
            "principal": caller.principal.id,
            "scope": caller.scope,
            "objective": to_json(plan.objective),
            "steps": to_json([vars(step) for step in plan.steps]),
            "digest": digest,
            "held": False,
            "created": plan.created,
            "expires": stamp(transaction.now, self._lifetime),
        }
        transaction.connection.execute(insert(PLAN), row)
        return plan

    def _keep(self, memory: dict[str, Any], plan_id: str, value: object) -> None:
        memory[plan_id] = value
        if len(memory) > MAX_KEPT:
            del memory[next(iter(memory))]


def _storable(objective: str, steps: list[Step], secrets: list[Hidden | None], transaction: Transaction) -> Plan:
    stored = [
        replace(step, input=it.arguments, fault=SECRET_FAULT) if it else step
        for step, it in zip(steps, secrets, strict=True)
    ]
    for hidden in filter(None, secrets):
        objective = hidden.scrub(objective)
        stored = [
            replace(it, description=hidden.scrub(it.description), rationale=hidden.scrub(it.rationale)) for it in stored
        ]
    return Plan(new_id("plan"), objective, stored, stamp(transaction.now))
