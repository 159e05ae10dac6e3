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
from foresign.workbench.proofs.guesses import guesses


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
            "history": _history_of(trial),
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
    for attempt in (*guesses(trial, facts, after.pack.facts), *[replace(trial, assumed_facts=facts)] * may_assume):
        (then, context_then), (now, context) = await before.judge(attempt), await after.judge(attempt)
        shown = [kind for kind in changes.kinds_of_change(then, now) if kind in kinds]
        if context_then and context and shown:
            if attempt.assumed_facts:
                return [Example(kind, attempt, then, now, None) for kind in shown]
            return [Example(kind, attempt, then, now, _as_case(kind, attempt, now, context, after)) for kind in shown]
    return []


def _as_case(kind: str, trial: Trial, decision: Decision, context: FactContext, judge: OfflineJudge) -> JsonObject:
    """It keeps all of the history, as the other pack may read what this one does not."""
    case = as_case(f"{changes.KINDS[kind]}: {trial.capability.name}", trial, decision, context, judge.config)
    history = _history_of(trial)
    return case | dict(trial.observed) | ({"history": history} if history else {})


def _history_of(trial: Trial) -> JsonObject:
    return {part: value for part, value in trial.history.as_json().items() if value}
