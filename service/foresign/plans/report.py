"""What a run reports, step by step."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from foresign.model.advice import explain_refusal
from foresign.model.call import Response, Status
from foresign.model.decision import Cause, Effect
from foresign.model.history import NO_DELTA, HistoryDelta
from foresign.model.text import JsonObject, plural
from foresign.plans.plan import Plan, Step


class StepStatus(StrEnum):
    SUCCEEDED = "succeeded"
    WOULD_RUN = "would_run"
    FAILED = "failed"
    DENIED = "denied"
    HELD = "held"
    SKIPPED = "skipped"
    UNDECIDED = "undecided"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class StepReport:
    step: Step
    status: StepStatus
    decision: JsonObject
    duration_ms: float = 0
    output: Any = None
    error: str | None = None
    depends_on: tuple[str, ...] = ()
    """The steps whose output the decision was made without."""
    from_earlier_run: bool = False
    history_delta: HistoryDelta = NO_DELTA
    """What it would add to history, if it has not run."""
    cause: Cause | None = None
    output_omitted: str | None = None
    """Why a step that succeeded is reported without its output."""

    @classmethod
    def of(cls, step: Step, response: Response, duration_ms: float) -> "StepReport":
        ruling, outcome = response.ruling, response.outcome
        decision = ruling.as_step_json()
        if outcome and outcome.status is Status.OK:
            return cls(step, StepStatus.SUCCEEDED, decision, duration_ms, output=output_of(outcome.result))
        if outcome:
            error = text_of(outcome.result) or "the capability reported an error"
            status = StepStatus.UNKNOWN if outcome.status is Status.UNKNOWN else StepStatus.FAILED
            return cls(step, status, decision, duration_ms, error=error)
        if ruling.allowed:
            return cls(step, StepStatus.WOULD_RUN, decision, duration_ms, history_delta=ruling.history_delta)
        status = StepStatus.DENIED if ruling.decision.effect is Effect.DENY else StepStatus.HELD
        refused = cls(step, status, decision, duration_ms, error=explain_refusal(ruling))
        return replace(refused, history_delta=ruling.history_delta, cause=ruling.decision.cause)

    @property
    def success(self) -> bool:
        return self.status in (StepStatus.SUCCEEDED, StepStatus.WOULD_RUN)

    def as_json(self) -> JsonObject:
        return {
            "stepId": self.step.id,
            "capability": self.step.capability,
            "status": self.status,
            "success": self.success,
            **({"output": self.output} if self.status is StepStatus.SUCCEEDED and not self.output_omitted else {}),
            **({"outputOmitted": self.output_omitted} if self.output_omitted else {}),
            **({"error": self.error} if self.error else {}),
            "policyDecision": self.decision,
            "durationMs": self.duration_ms,
            **({"dependsOn": list(self.depends_on)} if self.depends_on else {}),
            **({"fromEarlierRun": True} if self.from_earlier_run else {}),
        }

    @classmethod
    def stored(cls, step: Step, decision: JsonObject, report: JsonObject | None) -> "StepReport":
        """A step that an earlier run dispatched. With no report, that run is waiting or dead, or it was not kept."""
        if report is None:
            error = "It was dispatched and has no stored result. It may have had its effect, and is never sent again."
            return cls(step, StepStatus.UNKNOWN, decision, error=error, from_earlier_run=True)
        status, output, error = StepStatus(report["status"]), report.get("output"), report.get("error", "")
        earlier = cls(step, status, decision, report["durationMs"], output, error or None, from_earlier_run=True)
        return replace(earlier, output_omitted=report.get("outputOmitted"))

    def without_result(self, why: str) -> "StepReport":
        if self.status is StepStatus.SUCCEEDED:
            return replace(self, output=None, output_omitted=why)
        return replace(self, error=f"It was sent and did not succeed, and {why}.")


def _blocks(result: JsonObject) -> list[JsonObject]:
    content = result.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def text_of(result: JsonObject) -> str:
    return "\n".join(str(block.get("text", "")) for block in _blocks(result) if block.get("type") == "text")


def output_of(result: JsonObject) -> Any:
    """The structured content if there is any, else the text if that is all, else the content blocks."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    blocks = _blocks(result)
    return text_of(result) if all(block.get("type") == "text" for block in blocks) else blocks


def run_report(plan: Plan, steps: list[StepReport], completed_at: str, *, dry_run: bool) -> JsonObject:
    counts = Counter(report.status for report in steps)
    tally = ", ".join(f"{counts[status]} {status.replace('_', ' ')}" for status in StepStatus if counts[status])
    notes = [f"{report.step.id}: {report.error}" for report in steps if report.error]
    notes += [
        f"{report.step.id}: its decision is provisional, as it depends on the output of {', '.join(report.depends_on)},"
        " which does not exist yet."
        for report in steps
        if report.depends_on
    ]
    notes += [
        f"{report.step.id}: it succeeded, but {report.output_omitted}." for report in steps if report.output_omitted
    ]
    if dry_run:
        notes.insert(0, "This was a dry run: no capability was called and no approval was requested.")
    return {
        "planId": plan.id,
        "objective": plan.objective,
        "dryRun": dry_run,
        "steps": [report.as_json() for report in steps],
        "evaluation": {
            "success": all(report.success for report in steps),
            "summary": f"{plural(len(steps), 'step')}: {tally}.",
            "notes": notes,
        },
        "completedAt": completed_at,
    }
