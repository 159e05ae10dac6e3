"""A call that shows a change. None is shown until the real engine has decided it both ways."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from foresign.facts.fact import FactContext
from foresign.model.decision import Cause, Decision
from foresign.model.text import JsonObject
from foresign.model.times import stamp
from foresign.workbench import changes
from foresign.workbench.cases import as_case
from foresign.workbench.offline_judge import OfflineJudge, Trial
from foresign.workbench.proofs.producers import producing


@dataclass(frozen=True)
class Example:
    kind: str
    trial: Trial
    before: Decision
    after: Decision
    case: JsonObject | None
    """None if it rests on assumed facts, which a case cannot state."""

    @property
    def oddness(self) -> int:
        """Zero for one that no other could better."""
        undeclared = self.trial.arguments.keys() - self.trial.capability.shape.property_names
        has_failed = Cause.POLICY_ERROR in (self.before.cause, self.after.cause)
        return 4 * (self.case is None) + 2 * has_failed + bool(undeclared)

    def as_json(self) -> JsonObject:
        trial, principal = self.trial, self.trial.principal
        return {
            "kind": self.kind,
            "capability": trial.capability.name,
            "arguments": trial.arguments,
            "principal": principal.id,
            "groups": sorted(principal.groups),
            "claims": dict(principal.claims),
            "history": {part: it for part, it in trial.history.as_json().items() if it},
            "time": stamp(trial.now),
            **changes.as_json(self.before, self.after),
            "assumed_facts": dict(trial.assumed_facts),
            "case": self.case,
        }


async def confirmed(
    kinds: Collection[str],
    trial: Trial,
    facts: JsonObject,
    before: OfflineJudge,
    after: OfflineJudge,
    *,
    may_assume: bool,
) -> list[Example]:
    """With arguments that give the facts, if such can be found. Otherwise with the facts as the solver chose them."""
    for attempt in (*producing(trial, facts, after.pack.facts), *[replace(trial, assumed_facts=facts)] * may_assume):
        (then, seen), (now, subject) = await before.judge(attempt), await after.judge(attempt)
        if seen and subject and (shown := [it for it in changes.kinds_of_change(then, now) if it in kinds]):
            cases = {} if attempt.assumed_facts else {it: _as_case(it, attempt, now, subject, after) for it in shown}
            return [Example(it, attempt, then, now, cases.get(it)) for it in shown]
    return []


def _as_case(kind: str, trial: Trial, decision: Decision, subject: FactContext, bench: OfflineJudge) -> JsonObject:
    """It keeps all of the history, as the other pack may read what this one does not."""
    case = as_case(f"{changes.KINDS[kind]}: {trial.capability.name}", trial, decision, subject, bench.config)
    history = {part: it for part, it in trial.history.as_json().items() if it}
    return case | dict(trial.observed) | ({"history": history} if history else {})
