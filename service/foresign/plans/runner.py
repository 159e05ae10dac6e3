"""Running a plan's steps through the gate, in order, and none of them twice."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from foresign.errors import ArgumentError, ScanError, StoreError
from foresign.gate.gate import Gate
from foresign.model.arguments import Unfit
from foresign.model.call import Call, Channel, Confirmation, RelayChannel, Response, StepKey
from foresign.model.clock import new_id
from foresign.model.decision import Cause
from foresign.model.history import NO_DELTA
from foresign.model.principal import Caller
from foresign.model.references import resolve, steps_used
from foresign.model.text import JsonObject, is_large, to_json
from foresign.plans.plan import Plan, Step
from foresign.plans.plans import Plans
from foresign.plans.report import StepReport, StepStatus
from foresign.support.offload import KeyedLock, Offloader

# Without an argument, a rule that reads it errors or fails to allow. That says nothing about the real call.
INCONCLUSIVE = (Cause.POLICY_ERROR, Cause.NO_ALLOW_RULE)
# Only a run that ends in these lets go of a held plan. After any other, the same steps resume it and repeat nothing.
CONCLUSIVE = (None, Cause.NO_ALLOW_RULE, Cause.REJECTED, Cause.DECLINED)


@dataclass(frozen=True)
class RunOptions:
    dry_run: bool = False
    confirmed: bool = False
    continue_on_error: bool = False


class Outputs:
    """The results that one run holds. They are bounded, however many steps it has and however much each returns."""

    def __init__(self, referred_to: set[str], message_bytes: int) -> None:
        self.by_step: dict[str, Any] = {}
        """For later steps' references. It has each step that has succeeded."""
        self._referred_to = referred_to
        self._room_for_references = message_bytes
        self._room_in_report = message_bytes // 4  # a reply has each result twice, and once as escaped text

    def take(self, report: StepReport, size: int) -> StepReport:
        """Return the report as the caller gets it."""
        if report.status is StepStatus.SUCCEEDED:
            self.by_step[report.step.id] = self._for_references(report, size)
        if size > self._room_in_report:
            return report.without_result("its result does not fit in this reply (a quarter of limits.message_bytes)")
        self._room_in_report -= size
        return report

    def _for_references(self, report: StepReport, size: int) -> Any:
        if report.output_omitted:
            return Unfit(report.output_omitted)
        if report.step.id not in self._referred_to or size > self._room_for_references:
            return Unfit("the outputs that this plan refers to are larger than limits.message_bytes")
        self._room_for_references -= size
        return report.output


class Runner:
    def __init__(self, gate: Gate, plans: Plans, offloader: Offloader) -> None:
        self.plans = plans
        self._gate = gate
        self._offloader = offloader
        self._locks = KeyedLock()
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
        async with self._locks.of(plan.id):
            sent, inputs = await self.plans.sent_steps(plan), [step.input for step in plan.steps]
            uses = await self._offloader.run(caller.principal.id, partial(_uses_of, plan), large=is_large(inputs))
            outputs = Outputs({step_id for used in uses.values() for step_id in used}, self.plans.limits.message_bytes)
            confirmation = Confirmation.FLAG if options.confirmed else Confirmation.NOT_GIVEN
            reports: list[StepReport] = []
            blocker = None
            for step in plan.steps:
                if stop.is_set():
                    return reports
                # A skipped step still gets a dry run, to show the decision that it would get.
                dry_run = (options.dry_run or blocker is not None) and step.id not in sent
                call = Call(caller, step.capability, step.input, dry_run, confirmation, StepKey(plan.id, step.id))
                call = replace(call, as_planned=step.input) if plan.is_untainted else call
                awaited = tuple(step_id for step_id in uses[step.id] if dry_run and step_id not in outputs.by_step)
                if dry_run:
                    deltas = (earlier.history_delta for earlier in reports if earlier.status is not StepStatus.DENIED)
                    assumed = sum(deltas, NO_DELTA)
                    call = replace(call, assumed=assumed, incomplete=bool(awaited), skipped=blocker is not None)
                call = replace(call, arguments=await self._arguments(step, call, uses[step.id], outputs))
                report, size = await (
                    self._reopen(step, call) if step.id in sent else self._send(plan, step, call, channel)
                )
                report = _provisional(outputs.take(report, size), awaited)
                if blocker and dry_run:
                    report = _skipped(report, blocker)
                elif not (report.success or options.dry_run or options.continue_on_error):
                    blocker = blocker or step.id
                reports.append(report)
                await channel.progress(len(reports), len(plan.steps), f"{step.id} {report.status}")
            is_held = any(report.status is StepStatus.HELD for report in reports)
            is_withheld = any(earlier.step.id in sent and earlier.status is StepStatus.DENIED for earlier in reports)
            is_over = not is_withheld and all(report.cause in CONCLUSIVE for report in reports)
            if not options.dry_run and (is_held or is_over):
                with suppress(StoreError):
                    await self.plans.mark_held(plan, is_held)
            return reports

    async def _arguments(self, step: Step, call: Call, used: list[str], outputs: Outputs) -> JsonObject:
        """References are resolved first, so that policy judges the values that would run."""

        def resolved() -> JsonObject:
            given = step.input
            if call.incomplete:
                known = outputs.by_step.keys()
                given = {name: value for name, value in given.items() if set(steps_used(value)) <= known}
            try:
                return cast(JsonObject, resolve(given, outputs.by_step, self.plans.limits.argument_bytes))
            except ArgumentError as error:
                return Unfit.arguments(str(error))

        if step.fault:
            return Unfit.arguments(step.fault)
        return await self._offloader.run(call.caller.principal.id, resolved, large=bool(used) or is_large(step.input))

    async def _send(self, plan: Plan, step: Step, call: Call, channel: Channel) -> tuple[StepReport, int]:
        started = time.perf_counter()
        response = await self._gate.submit(call, RelayChannel(channel))
        if response.ruling.decision.cause is Cause.ALREADY_DISPATCHED:  # another process was quicker
            return await self._reopen(step, replace(call, id=new_id("call")))
        report = StepReport.of(step, response, round((time.perf_counter() - started) * 1000, 3))
        if not response.outcome:
            return report, 0
        size = await self._size_of(report, call)
        with suppress(StoreError):  # the caller still gets this result; a later run reports it as unknown
            await self.plans.save_report(plan, report, size, response.ruling.hidden, call.caller.principal.id)
        return report, size

    async def _reopen(self, step: Step, call: Call) -> tuple[StepReport, int]:
        ruling, stored = await self._gate.reopen(call)
        if stored is None:
            refused = StepReport.of(step, Response(ruling), 0)
            return replace(refused, error=f"It was sent earlier, and its result is withheld. {refused.error}"), 0
        report = self.plans.report_in(stored, step)
        try:
            output, error = await self._gate.redact_stored(call, ruling, [report.output, report.error])
            report = replace(report, output=output, error=error)
        except ScanError as problem:
            report = report.without_result(f"a redact rule withholds its result: {problem.message}")
        return report, await self._size_of(report, call)

    async def _size_of(self, report: StepReport, call: Call) -> int:
        result = report.error or report.output
        return await self._offloader.run(call.caller.principal.id, lambda: len(to_json(result)), large=is_large(result))


def _uses_of(plan: Plan) -> dict[str, list[str]]:
    return {step.id: list(dict.fromkeys(steps_used(step.input))) for step in plan.steps}


def _skipped(report: StepReport, blocker: str) -> StepReport:
    history_delta = NO_DELTA if report.status is StepStatus.DENIED else report.history_delta
    error = f"Skipped, as {blocker} did not succeed."
    return replace(report, status=StepStatus.SKIPPED, error=error, history_delta=history_delta, cause=None)


def _provisional(report: StepReport, awaited: tuple[str, ...]) -> StepReport:
    if awaited and report.cause in INCONCLUSIVE:
        report = replace(report, status=StepStatus.UNDECIDED, error="It cannot be judged until earlier steps run.")
    return replace(report, depends_on=awaited)
