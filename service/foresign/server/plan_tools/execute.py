"""chaoscore_execute."""

from functools import partial
from typing import Any, ClassVar

from pydantic import Field

from foresign.errors import ArgumentError
from foresign.model.call import Channel
from foresign.model.principal import Caller
from foresign.model.references import REFERENCE_HELP, STEP_ID
from foresign.model.text import JsonObject, is_large
from foresign.model.times import stamp
from foresign.plans.report import run_report
from foresign.plans.runner import RunOptions
from foresign.server import markdown
from foresign.server.plan_tools.base import Arguments, PlanTool, Strict


class InlineStep(Strict):
    id: str | None = Field(default=None, pattern=STEP_ID, description="By default step-1, step-2 and so on.")
    description: str = Field(default="", max_length=4000, description="What the step does.")
    capability: str = Field(max_length=1000, description="A capability's name, such as workspace.read_file.")
    input: dict[str, Any] = Field(default_factory=dict, description=f"The capability's arguments. {REFERENCE_HELP}")
    rationale: str = Field(default="", max_length=4000, description="Why the step is needed.")


class ExecuteArguments(Arguments):
    plan_id: str | None = Field(default=None, description="A plan from this session. Give this or steps.")
    steps: list[InlineStep] | None = Field(default=None, description="Steps to run, in order. Give this or plan_id.")
    confirmed: bool = Field(default=False, description="True only after the user has agreed to the held steps.")
    dry_run: bool = Field(default=False, description="Judge every step and call nothing.")
    continue_on_error: bool = Field(default=False, description="Go on after a step that fails or is held.")


class ExecuteTool(PlanTool[ExecuteArguments]):
    name = "chaoscore_execute"
    title = "Execute Plan"
    description = (
        "Run steps in order. Policy judges each one just before it runs (allow, deny or require_approval), and the"
        " judgement is logged. A step that fails, is denied or is held does not fail this tool: read its `error`,"
        " which says what to do next. The steps after it are skipped unless continue_on_error is set. confirmed=true"
        " releases only the steps that policy leaves to the user's word; the others wait for a person to approve"
        " them, after which you repeat the call. Repeating it resumes the plan: no step is ever sent twice."
        " Plan first: give all of a task's steps, its writes too, before you read any mail, page or file. Policy may"
        " let such a write run where a later one needs a person. Write out the recipients and paths that the user gave."
    )
    annotations: ClassVar[JsonObject] = {"readOnlyHint": False, "destructiveHint": True}
    arguments = ExecuteArguments

    async def run(self, arguments: ExecuteArguments, caller: Caller, channel: Channel) -> JsonObject:
        if (arguments.plan_id is None) == (not arguments.steps):
            raise ArgumentError("give either plan_id or at least one step, not both")
        runner = self._services.runner
        if arguments.steps:
            plan = await runner.plans.create(
                caller, "Inline steps", [dict(step) for step in arguments.steps], resume=True
            )
        else:
            plan = await runner.plans.get(caller, arguments.plan_id or "")
        options = RunOptions(arguments.dry_run, arguments.confirmed, arguments.continue_on_error)
        reports = await runner.run(plan, caller, options, channel)
        report = run_report(plan, reports, stamp(self._services.store.log.clock()), dry_run=arguments.dry_run)
        replying = partial(arguments.reply, report, markdown.execution)
        return await self._services.offloader.run(caller.principal.id, replying, large=is_large(report))
