"""The results that one run holds. They are bounded, however many steps it has and however much each returns."""

from typing import Any

from foresign.model.arguments import Unfit
from foresign.plans.report import StepReport, StepStatus


class Outputs:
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
