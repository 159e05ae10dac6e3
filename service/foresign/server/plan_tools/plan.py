"""chaoscore_reason and chaoscore_plan. Both send text to a model, so both ask the gate first."""

from typing import ClassVar

from pydantic import Field

from foresign.config import Effort
from foresign.model.advice import explain_refusal
from foresign.model.call import Call, Channel, RelayChannel, Response, Status, text_result
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.plans.report import text_of
from foresign.plans.runner import RunOptions
from foresign.server import markdown
from foresign.server.plan_tools.base import Arguments, PlanTool, Strict
from foresign.server.refusals import refused

NOTICE = (
    "Each preview is the decision that the step would get now. It authorises nothing: steps are judged as they run."
)


class ContextItem(Strict):
    source: str = Field(description="Where it came from.")
    content: str


class Objective(Arguments):
    objective: str = Field(min_length=1, description="The goal.")
    context: list[ContextItem] = Field(default_factory=list, description="Background that the model should use.")
    reasoning_effort: Effort | None = Field(default=None, description="Overrides the configured effort for this call.")

    def call(self, caller: Caller, capability: str) -> Call:
        return Call(caller, capability, self.model_dump(exclude={"response_format"}, exclude_none=True))


def _failure(response: Response) -> JsonObject:
    if response.outcome:
        return text_result(f"Error: {text_of(response.outcome.result)}", is_error=True)
    return refused(response.ruling, f"Error: {explain_refusal(response.ruling)}")


class ReasonTool(PlanTool[Objective]):
    name = "chaoscore_reason"
    title = "Reason About Objective"
    description = (
        "Have the configured model analyse an objective: what it involves, what is assumed, what could go wrong and"
        " what is still unknown. Nothing is run. Pass the result to chaoscore_plan in `context`."
    )
    annotations: ClassVar[JsonObject] = {"readOnlyHint": True, "openWorldHint": True}
    arguments = Objective

    async def run(self, arguments: Objective, caller: Caller, channel: Channel) -> JsonObject:
        response = await self._services.gate.submit(arguments.call(caller, "cognition.reason"), RelayChannel(channel))
        if not response.outcome or response.outcome.status is not Status.OK:
            return _failure(response)
        report = response.outcome.result["structuredContent"]
        context = [{"source": self.name, "content": markdown.analysis(report).rpartition("\n\n")[0]}]
        return arguments.reply({"objective": arguments.objective, **report, "context": context}, markdown.analysis)


class DraftPlanTool(PlanTool[Objective]):
    name = "chaoscore_plan"
    title = "Plan Objective"
    description = (
        "Have the configured model turn an objective into ordered steps that use the capabilities open to you."
        " Nothing is run or authorised: pass the returned id to chaoscore_execute as plan_id, in this session, and"
        " policy judges each step then. Each step comes with a preview of the decision that it would get now."
        " Plan first, before you read any mail, page or file: policy may trust an earlier plan more than a later one."
    )
    annotations: ClassVar[JsonObject] = {"readOnlyHint": True, "openWorldHint": True}
    arguments = Objective

    async def run(self, arguments: Objective, caller: Caller, channel: Channel) -> JsonObject:
        response = await self._services.gate.submit(arguments.call(caller, "cognition.plan"), RelayChannel(channel))
        if not response.outcome or response.outcome.status is not Status.OK:
            return _failure(response)
        draft, runner = response.outcome.result["structuredContent"], self._services.runner
        plan = await runner.plans.create(caller, arguments.objective, draft["steps"])
        previews = await runner.run(plan, caller, RunOptions(dry_run=True), Channel())
        steps = [
            {
                **{name: value for name, value in vars(preview.step).items() if name != "fault"},
                "preview": {**preview.decision, "dependsOn": list(preview.depends_on), "authorises": False},
            }
            for preview in previews
        ]
        report = {"id": plan.id, "objective": plan.objective, "steps": steps, "createdAt": plan.created}
        made_by = {"model": draft["model"], "providerId": draft["providerId"]}
        return arguments.reply({**report, **made_by, "notice": NOTICE}, markdown.plan)
