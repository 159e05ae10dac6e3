"""Judging recorded calls again under a candidate pack."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from foresign.errors import ArgumentError, ForesignError
from foresign.history import rules
from foresign.history.scratch import ScratchLedger
from foresign.model.decision import CALLER, Cause, Decision, Effect, Requirement
from foresign.model.history import Footprint, History
from foresign.model.text import JsonObject
from foresign.policy.fact import Subject
from foresign.policy.facts import FROM_HISTORY, FROM_SIGHTINGS, footprint_of
from foresign.policy.facts.destinations import destinations_of
from foresign.policy.facts_file import FactsFile
from foresign.repositories import UNKNOWN
from foresign.store.records import Entry
from foresign.workbench.catalogue import portable
from foresign.workbench.recorded import NotReplayableError, Recorded
from foresign.workbench.trial import Bench, Trial

KINDS = {
    "newly_allowed": "Newly allowed",
    "newly_approvable": "Denied before, and now open to approval",
    "easier_approval": "Approval is easier",
    "less_masked": "Less is masked",
    "more_masked": "More is masked",
    "harder_approval": "Approval is harder",
    "newly_held": "Newly held",
    "newly_denied": "Newly denied",
}
LOOSENINGS = ("newly_allowed", "newly_approvable", "easier_approval", "less_masked")
# The rules' own answer was recorded. With any other cause, something else had the last word.
RULES_DECIDED = (None, Cause.NO_ALLOW_RULE, Cause.POLICY_ERROR)


@dataclass(frozen=True)
class Change:
    kind: str
    entry: Entry
    before: Decision
    after: Decision

    def as_json(self) -> JsonObject:
        call = {name: self.entry.body[name] for name in ("call", "time", "principal", "capability")}
        before = {"before": self.before.effect, "before_rules": self.before.rules}
        after = {"after": self.after.effect, "after_rules": self.after.rules, "reason": self.after.reason}
        return {"record": self.entry.index, "kind": self.kind, **call, **before, **after}


class Replay:
    """The baseline is the pack in force, so calls that an older pack decided are judged under both."""

    def __init__(self, recorded: Recorded, baseline: Bench, candidate: Bench) -> None:
        self.replayed = 0
        self.in_doubt = 0
        """Calls that were not allowed, and that the candidate reads in a way that the log cannot answer."""
        self.not_replayable: Counter[str] = Counter()
        self._recorded = recorded
        self._baseline, self._candidate = baseline, candidate
        # For a pack that tags or counts differently from the one that recorded a call.
        self._ledgers = {it: ScratchLedger() for it in (baseline, candidate) if it.pack.may_need & FROM_HISTORY}
        self._facts_of = cache(lambda digest: FactsFile.of(recorded.source(digest)))

    async def changes(self, entries: Iterable[Entry]) -> AsyncIterator[Change]:
        for entry in entries:
            if entry.body["type"] == "history":
                self._follow_operator(entry.body)
                continue
            if entry.body.get("stored_result"):
                continue
            try:
                before, after = await self._compare(entry)
            except NotReplayableError as error:
                self.not_replayable[error.message] += 1
                continue
            self.replayed += 1
            if kind := _kind_of_change(before, after):
                yield Change(kind, entry, before, after)

    def _follow_operator(self, body: JsonObject) -> None:
        for ledger in self._ledgers.values():
            if body["event"] == "cleared":
                ledger.clear(body["scope"])
            elif body["event"] == "counters_reset":
                ledger.reset_counters(body["principal"])

    async def _compare(self, entry: Entry) -> tuple[Decision, Decision]:
        body, trial = entry.body, self._recorded.trial(entry)
        cause = body.get("cause")
        retraced = {it: _retrace(it, ledger, trial, ran=body["dispatched"]) for it, ledger in self._ledgers.items()}
        if cause == Cause.PROTECTED_PATH:
            raise NotReplayableError("it named Foresign's own files, which no rule can allow")
        try:
            after = await self._judge(self._candidate, trial, body["policy"], retraced)
        except NotReplayableError:
            self.in_doubt += (
                body["decision"] != Effect.ALLOW and self._candidate.pack.digest != self._baseline.pack.digest
            )
            raise
        if (
            body["policy"] == self._baseline.pack.digest
            and cause in RULES_DECIDED
            and body["decision"] != Effect.REQUIRE_APPROVAL
            and "redact" not in body
        ):
            return Decision(Effect(body["decision"]), "", tuple(body["rules"]), cause=cause), after
        return await self._judge(self._baseline, trial, body["policy"], retraced), after

    async def _judge(self, bench: Bench, trial: Trial, recorded_by: str, retraced: dict[Bench, History]) -> Decision:
        facts, then, seen = bench.pack.facts, self._facts_of(recorded_by), trial.history
        if facts.path_arguments != then.path_arguments and (
            bench.pack.profile_of(trial.capability).path_arguments != then.profile_of(trial.capability).path_arguments
        ):
            raise NotReplayableError("other arguments count as paths now, and the log cannot say where those led")
        trial = replace(trial, capability=portable(trial.capability, bench.config))
        shell = bench.pack.profile_of(trial.capability).shell_arguments
        if shell and shell == then.profile_of(trial.capability).shell_arguments:  # else its files come from the text
            trial = replace(trial, observed={"changed": [], **trial.observed})
        if again := retraced.get(bench):
            is_tagged_alike = facts.tags == then.tags
            is_counted_alike = facts.counters == then.counters and (is_tagged_alike or not facts.counts_by_tag)
            tags = seen.tags if seen.tags is not None and is_tagged_alike else again.tags
            counters = seen.counters if seen.counters is not None and is_counted_alike else again.counters
            trial = replace(trial, history=History(tags, counters, seen.sightings))
        decision, subject = await bench.judge(trial)
        if decision.cause is Cause.ENGINE_DOWN:
            raise ForesignError(decision.reason)
        if subject and subject.observed.get("branch") == UNKNOWN and "branch" not in trial.observed:
            raise NotReplayableError("a rule reads its git branch, which was not looked up then")
        if (
            subject
            and subject.needs & FROM_SIGHTINGS
            and seen.sightings is None
            and not all(it.is_listed(facts.destinations.listed) for it in subject.once(destinations_of))
        ):
            raise NotReplayableError("a rule reads where its destinations came from, which was not tracked then")
        return decision


def _retrace(bench: Bench, ledger: ScratchLedger, trial: Trial, *, ran: bool) -> History:
    """The history that the call would have seen. It follows the calls that really ran, as those had their effect."""
    facts, profile, ledger.now = bench.pack.facts, bench.pack.profile_of(trial.capability), trial.now
    subject = Subject(trial.call, trial.capability, facts, profile, trial.now, FROM_HISTORY - FROM_SIGHTINGS)
    subject.footprint = Footprint(profile.tags)
    with suppress(ArgumentError):
        subject.footprint = footprint_of(subject)
    history, caller = rules.recall(ledger, subject, trial.now), subject.call.caller
    if ran:
        expires = rules.expiry_of(caller, trial.now, bench.config.history.expires)
        rules.add(ledger, caller, subject.footprint, facts.counters, expires)
    return history


def _kind_of_change(before: Decision, after: Decision) -> str | None:
    if before.effect is not after.effect:
        if after.effect is Effect.REQUIRE_APPROVAL:
            return "newly_approvable" if before.effect is Effect.DENY else "newly_held"
        return "newly_allowed" if after.effect is Effect.ALLOW else "newly_denied"
    if not _covers(after.requirements, before.requirements):
        return "easier_approval"
    if before.masked_classes - after.masked_classes:
        return "less_masked"
    if not _covers(before.requirements, after.requirements):
        return "harder_approval"
    return "more_masked" if after.masked_classes - before.masked_classes else None


def _covers(these: tuple[Requirement, ...], those: tuple[Requirement, ...]) -> bool:
    """Whether these ask for at least as much as those. Any person outweighs the caller's word."""

    def is_as_strict(this: Requirement, that: Requirement) -> bool:
        is_by_same_people = that.approvers == this.approvers and this.owner_may_approve <= that.owner_may_approve
        return (is_by_same_people or that.approvers == CALLER) and this.quorum >= that.quorum

    longest = [min((it.grant for it in each), default=0) for each in (these, those)]
    return longest[0] <= longest[1] and all(any(is_as_strict(this, that) for this in these) for that in those)
