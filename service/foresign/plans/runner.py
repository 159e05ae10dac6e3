"""Running a plan's steps through the gate, in order."""

import time
from dataclasses import dataclass, replace

from foresign.gate.gate import Gate
from foresign.model.call import Call, Channel, Confirmation
from foresign.model.principal import Caller
from foresign.plans.plan import Plan
from foresign.plans.report import StepReport, StepStatus


@dataclass(frozen=True)
class RunOptions:
    dry_run: bool = False
    confirmed: bool = False
    continue_on_error: bool = False


async def run_plan(gate: Gate, plan: Plan, caller: Caller, options: RunOptions, channel: Channel) -> list[StepReport]:
    confirmation = Confirmation.FLAG if options.confirmed else Confirmation.NOT_GIVEN
    reports: list[StepReport] = []
    blocker = None
    for step in plan.steps:
        started = time.perf_counter()
        # A step that is skipped still gets a dry run, to show the decision that it would get.
        call = Call(caller, step.capability, step.input, options.dry_run or blocker is not None, confirmation)
        report = StepReport.of(step, await gate.submit(call), round((time.perf_counter() - started) * 1000, 3))
        if blocker:
            report = replace(report, status=StepStatus.SKIPPED, error=f"Skipped, because {blocker} did not succeed.")
        elif not (report.success or options.dry_run or options.continue_on_error):
            blocker = step.id
        reports.append(report)
        await channel.progress(len(reports), len(plan.steps), f"{step.id} {report.status}")
    return reports
