"""What a run reports, step by step."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from foresign.model.advice import explain_refusal
from foresign.model.call import Response, Ruling, Status
from foresign.model.decision import Effect
from foresign.model.text import JsonObject, plural
from foresign.plans.plan import Plan, Step


class StepStatus(StrEnum):
    SUCCEEDED = "succeeded"
    WOULD_RUN = "would_run"
    FAILED = "failed"
    DENIED = "denied"
    HELD = "held"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class StepReport:
    step: Step
    status: StepStatus
    decision: JsonObject
    duration_ms: float = 0
    output: Any = None
    error: str | None = None

    @classmethod
    def of(cls, step: Step, response: Response, duration_ms: float) -> "StepReport":
        ruling, outcome = response.ruling, response.outcome
        decision = policy_decision(ruling)
        if outcome and outcome.status is Status.OK:
            return cls(step, StepStatus.SUCCEEDED, decision, duration_ms, output=output_of(outcome.result))
        if outcome:
            error = text_of(outcome.result) or "the capability reported an error"
            return cls(step, StepStatus.FAILED, decision, duration_ms, error=error)
        if ruling.allowed:
            return cls(step, StepStatus.WOULD_RUN, decision, duration_ms)
        status = StepStatus.DENIED if ruling.decision.effect is Effect.DENY else StepStatus.HELD
        return cls(step, status, decision, duration_ms, error=explain_refusal(ruling))

    @property
    def success(self) -> bool:
        return self.status in (StepStatus.SUCCEEDED, StepStatus.WOULD_RUN)

    def as_json(self) -> JsonObject:
        return {
            "stepId": self.step.id,
            "capability": self.step.capability,
            "status": self.status,
            "success": self.success,
            **({"output": self.output} if self.status is StepStatus.SUCCEEDED else {}),
            **({"error": self.error} if self.error else {}),
            "policyDecision": self.decision,
            "durationMs": self.duration_ms,
        }


def policy_decision(ruling: Ruling) -> JsonObject:
    held = ruling.decision.effect is Effect.REQUIRE_APPROVAL
    return {**ruling.as_json(), "allowed": ruling.allowed, "requiresConfirmation": held}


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
