"""Running a plan's steps through the gate, in order, and none of them twice."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from foresign.errors import ArgumentError, StoreError
from foresign.gate.gate import Gate
from foresign.model.call import Call, Channel, Confirmation, RelayChannel, Response, StepKey
from foresign.model.decision import Cause, Decision
from foresign.model.history import NO_FOOTPRINT
from foresign.model.principal import Caller
from foresign.model.references import resolve, steps_used
from foresign.plans.plan import Plan, Step
from foresign.plans.plans import Plans
from foresign.plans.report import StepReport, StepStatus

# Without an argument, a rule that reads it errors or fails to allow. That says nothing about the real call.
INCONCLUSIVE = (Cause.POLICY_ERROR, Cause.NO_ALLOW_RULE)


@dataclass(frozen=True)
class RunOptions:
    dry_run: bool = False
    confirmed: bool = False
    continue_on_error: bool = False


class Runner:
    def __init__(self, gate: Gate, plans: Plans) -> None:
        self.plans = plans
        self._gate = gate
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._runs: set[asyncio.Task[list[StepReport]]] = set()

    async def run(self, plan: Plan, caller: Caller, options: RunOptions, channel: Channel) -> list[StepReport]:
        """Cancelling lets the current step finish and keep its result, and starts no other."""
        stop = asyncio.Event()
        run = asyncio.create_task(self._run_in_turn(plan, caller, options, channel, stop))
        self._runs.add(run)
        run.add_done_callback(self._runs.discard)
        try:
            return await asyncio.shield(run)
        finally:
            stop.set()

    async def close(self) -> None:
        for run in self._runs:
            run.cancel()
        await asyncio.gather(*self._runs, return_exceptions=True)

    async def _run_in_turn(
        self, plan: Plan, caller: Caller, options: RunOptions, channel: Channel, stop: asyncio.Event
    ) -> list[StepReport]:
        # Taking turns lets a concurrent retry report real results. What forbids a repeat is the gate's claim.
        async with self._turns.setdefault(plan.id, asyncio.Lock()):
            earlier = await self.plans.dispatched(plan)
            confirmation = Confirmation.FLAG if options.confirmed else Confirmation.NOT_GIVEN
            reports: list[StepReport] = []
            blocker = None
            for step in plan.steps:
                if stop.is_set():
                    return reports
                # A skipped step still gets a dry run, to show the decision that it would get.
                dry_run = options.dry_run or blocker is not None
                call = Call(caller, step.capability, step.input, dry_run, confirmation, StepKey(plan.id, step.id))
                if dry_run:
                    call = replace(call, assumed=sum((it.footprint for it in reports), NO_FOOTPRINT))
                outputs = {it.step.id: it.output for it in reports if it.status is StepStatus.SUCCEEDED}
                report = earlier.get(step.id) or await self._run_step(plan, step, call, outputs, channel)
                if blocker and not report.from_earlier_run:
                    report = replace(report, status=StepStatus.SKIPPED, error=f"Skipped, as {blocker} did not succeed.")
                elif not (report.success or dry_run or options.continue_on_error):
                    blocker = step.id
                reports.append(report)
                await channel.progress(len(reports), len(plan.steps), f"{step.id} {report.status}")
            if not options.dry_run:
                with suppress(StoreError):
                    await self.plans.mark_held(plan, any(report.status is StepStatus.HELD for report in reports))
            return reports

    async def _run_step(
        self, plan: Plan, step: Step, call: Call, outputs: Mapping[str, Any], channel: Channel
    ) -> StepReport:
        started = time.perf_counter()
        awaited = tuple(dict.fromkeys(it for it in steps_used(step.input) if it not in outputs)) if call.dry_run else ()
        response = await self._submit(step, replace(call, incomplete=bool(awaited)), outputs, channel)
        report = StepReport.of(step, response, round((time.perf_counter() - started) * 1000, 3))
        if response.outcome:
            with suppress(StoreError):  # the caller still gets this result; a later run reports it as unknown
                await self.plans.save_report(plan, report, response.ruling.hidden)
        elif response.ruling.decision.cause is Cause.ALREADY_DISPATCHED:
            return (await self.plans.dispatched(plan))[step.id]
        elif awaited and response.ruling.decision.cause in INCONCLUSIVE:
            report = replace(report, status=StepStatus.UNDECIDED, error="It cannot be judged until earlier steps run.")
            report = replace(report, footprint=response.ruling.footprint)
        return replace(report, depends_on=awaited)

    async def _submit(self, step: Step, call: Call, outputs: Mapping[str, Any], channel: Channel) -> Response:
        """References are resolved first, so that policy judges the values that would run."""
        given = step.input
        if call.incomplete:
            given = {name: value for name, value in given.items() if set(steps_used(value)) <= outputs.keys()}
        try:
            if step.fault:
                raise ArgumentError(step.fault)
            arguments = resolve(given, outputs, self.plans.limits.argument_bytes)
        except ArgumentError as error:
            return await self._gate.refuse(call, Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)))
        return await self._gate.submit(replace(call, arguments=arguments), RelayChannel(channel))
