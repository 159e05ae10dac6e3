"""What the server and the shadow pack's process say to each other. Both are Foresign, so it is pickled."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from foresign.facts.fact import FactContext
from foresign.gate.records import Draft
from foresign.model.call import Call, Ruling
from foresign.model.capability import Capability
from foresign.model.decision import CALLER, DEFAULT_APPROVERS, Decision
from foresign.model.history import History
from foresign.model.text import JsonObject
from foresign.policy.pack import Pack
from foresign.workbench.changes import in_terms

UNNAMED = "a group that the call names"


class Loaded(NamedTuple):
    """The answer to a configuration. That to a list of `Ruled` is `Findings`, for as many as there was time for."""

    digest: str = ""
    problem: str | None = None


@dataclass(frozen=True)
class Ruled:
    call: Call
    arguments: str
    """As text, which is far quicker to hand over."""
    capability: Capability
    definition: str
    now: datetime
    history: History
    observed: JsonObject
    facts_text: str
    decision: Decision
    """The pack's own, before any pause, approval or grant."""
    terms: str
    record: int | None
    ran: bool

    @classmethod
    def of(cls, draft: Draft, context: FactContext, ruling: Ruling) -> "Ruled":
        return cls(
            replace(context.call, arguments={}),
            draft.arguments.text if draft.arguments else "{}",
            replace(context.capability),  # without what it has cached
            context.capability.digest,
            draft.judgement.now,
            context.history,
            context.machine.notes,
            draft.judgement.pack.parsed.facts_text,
            draft.judgement.decision,
            terms_of(draft.judgement.decision, draft.judgement.pack),
            ruling.record,
            ruling.allowed,
        )


def terms_of(decision: Decision, pack: Pack) -> str:
    """With none of the caller's words, though Rego can name approvers after an argument."""
    requirements = tuple(
        requirement
        if requirement.approvers in (CALLER, DEFAULT_APPROVERS) or pack.spells(requirement.approvers)
        else replace(requirement, approvers=UNNAMED)
        for requirement in decision.requirements
    )
    return in_terms(replace(decision, requirements=requirements))
