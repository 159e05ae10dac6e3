"""A plan and its steps."""

from dataclasses import dataclass

from foresign.config import Limits
from foresign.errors import ArgumentError
from foresign.model.references import check_references
from foresign.model.text import JsonObject


@dataclass(frozen=True)
class Step:
    id: str
    description: str
    capability: str
    input: JsonObject
    rationale: str
    fault: str | None = None
    """Why its input was not kept. Such a step is refused when its turn comes."""


@dataclass(frozen=True)
class Plan:
    id: str
    objective: str
    steps: list[Step]
    created: str
    is_untainted: bool = False
    """Whether it was stored before its scope had read anything untrusted."""


def make_steps(drafts: list[JsonObject], limits: Limits) -> list[Step]:
    if len(drafts) > limits.steps:
        raise ArgumentError(f"there are more steps than the limit of {limits.steps} (limits.steps)")
    steps: dict[str, Step] = {}
    for number, draft in enumerate(drafts, 1):
        if (step_id := draft.get("id") or f"step-{number}") in steps:
            raise ArgumentError(f"two steps have the id {step_id}")
        try:
            given, fault = limits.freeze(draft["input"]).value, None
        except ArgumentError as error:
            given, fault = {}, str(error)
        check_references(step_id, given, steps)
        steps[step_id] = Step(step_id, draft["description"], draft["capability"], given, draft["rationale"], fault)
    return list(steps.values())
