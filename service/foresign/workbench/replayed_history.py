"""The history that a call would have had under a pack other than the one that decided it."""

from contextlib import suppress
from itertools import chain

from foresign.errors import ArgumentError
from foresign.facts.declared.destinations import destinations_of
from foresign.facts.fact import FactContext
from foresign.facts.facts_file import TAG, FactsFile
from foresign.facts.gather import FROM_HISTORY, FROM_SIGHTINGS, history_delta_of
from foresign.facts.machine import Recorded
from foresign.gate.history import rules
from foresign.gate.history.in_memory import InMemoryLedger
from foresign.model.capability import Capability
from foresign.model.history import History, HistoryDelta
from foresign.workbench.offline_judge import OfflineJudge, Trial

UNTRACKED = (
    "a rule reads where its destinations came from, which the pack that decided it did not track in the same way"
)


class ReplayedHistory:
    """It must be shown the calls in order. It follows those that really ran, as those had their effect."""

    def __init__(self, judge: OfflineJudge) -> None:
        self.judge = judge
        self.ledger = InMemoryLedger()

    def history_for(
        self, trial: Trial, then: FactsFile, *, ran: bool, layers_counted_alike: bool = False
    ) -> tuple[History, frozenset[str]]:
        """What the call was seen to have, as far as it fits this pack. With it, the parts that were worked out."""
        facts, seen = self.judge.pack.facts, trial.history
        if not self.judge.pack.may_need & FROM_HISTORY:
            return seen, frozenset()
        again = self._retrace(trial, ran=ran)
        is_tagged_alike = facts.tags == then.tags and (then.tracks_trust or not facts.tracks_trust)
        is_counted_alike = facts.counters == then.counters and (is_tagged_alike or not facts.counts_by_tag)
        is_counted_alike &= layers_counted_alike or not self.judge.pack.parsed.layers_counters
        fits = {
            "tags": seen.tags is not None and is_tagged_alike,
            "counters": seen.counters is not None and is_counted_alike,
        }
        sightings = (
            seen.sightings if seen.sightings is not None and _tracks_alike(facts, then, trial.capability) else None
        )
        history = History(
            (seen if fits["tags"] else again).tags, (seen if fits["counters"] else again).counters, sightings
        )
        return history, frozenset(part for part in fits if not fits[part])

    def _retrace(self, trial: Trial, *, ran: bool) -> History:
        pack, self.ledger.now = self.judge.pack, trial.now
        profile = pack.profile_of(trial.capability)
        context = FactContext(
            trial.call, trial.capability, pack.facts, profile, trial.now, FROM_HISTORY - FROM_SIGHTINGS
        )
        context.machine = Recorded(trial.observed, otherwise=context.machine)
        context.history_delta = HistoryDelta(profile.history_tags)
        with suppress(ArgumentError):
            pack.find_layers(context)
            context.history_delta = history_delta_of(context)
        history, caller = rules.read_history(self.ledger, context, trial.now), context.call.caller
        if ran:
            rules.add(
                self.ledger,
                caller,
                context.history_delta,
                context.facts_file.counters,
                self.judge.config.history.expires,
            )
        return history


def _tracks_alike(ours: FactsFile, theirs: FactsFile, capability: Capability) -> bool:
    """Whether both learn the same from each result, and ask about the same destinations of this call."""

    def basis(facts: FactsFile) -> object:
        profile, fields = facts.profile_of(capability), facts.destinations.trusted_output
        sources = [facts.tags.get(tag, []) for tag in ("trusted", "neutral", "untrusted")]
        goes_by_tags = any(pattern.startswith(TAG) for pattern in chain(fields, *sources))
        return fields, facts.tags if goes_by_tags else sources, profile.destination_arguments, profile.shell_arguments

    return basis(ours) == basis(theirs)


def lacks_sightings(context: FactContext, seen: History) -> bool:
    """They come from results, so nothing can work them out afterwards."""
    needs = context.needs if context.call.as_planned is not None else context.needs - {"planned"}
    if seen.sightings is not None or not needs & FROM_SIGHTINGS:
        return False
    return not all(
        destination.is_listed(context.facts_file.destinations.listed) for destination in context.once(destinations_of)
    )
