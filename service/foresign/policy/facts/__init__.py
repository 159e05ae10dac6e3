"""Facts: what Foresign works out about a call, for rules to read. To add one, add a file here that has `FACTS`."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

from foresign.errors import ArgumentError
from foresign.model.history import Footprint, History
from foresign.model.text import JsonObject
from foresign.policy.fact import Cost, Fact, Subject
from foresign.policy.facts.addresses import hosts
from foresign.policy.facts_file import MAX_AMOUNT
from foresign.policy.situation import Needs, Situation

ALL_FACTS: list[Fact] = [
    fact for file in pkgutil.iter_modules(__path__) for fact in import_module(f"{__name__}.{file.name}").FACTS
]

COSTLY = {"facts": [it.name for it in ALL_FACTS if it.cost is not Cost.ALWAYS], "history": ["tags", "counters"]}
FROM_SIGHTINGS = frozenset(it.name for it in ALL_FACTS if it.cost is Cost.HISTORY)
FROM_HISTORY = FROM_SIGHTINGS | {*COSTLY["history"]}


def needs_of(references: Iterable[tuple[str, ...]]) -> Needs:
    """A reference is a path into the document. One that stops short needs everything below it."""
    paths = {reference[:2] for reference in references}
    return frozenset(name for part, names in COSTLY.items() for name in names if paths & {(), (part,), (part, name)})


EVERYTHING = needs_of([()])


def gather(subject: Subject) -> None:
    """Work out all that needs no history. Raises `ArgumentError` for a call that is past a limit."""
    subject.footprint = footprint_of(subject)
    _compute(subject, Cost.ALWAYS, Cost.WHEN_READ)
    for fact in ALL_FACTS:
        if fact.prepare and fact.name in subject.needs:
            subject.once(fact.prepare)


def situation_of(subject: Subject, history: History) -> Situation:
    subject.history = history
    _compute(subject, Cost.HISTORY)
    return Situation(
        subject.call.caller.principal,
        subject.capability,
        subject.profile.tags,
        subject.now,
        subject.call.arguments,
        subject.unpacked,
        subject.facts,
        history,
        subject.facts_file.zone,
    )


def shown_of(subject: Subject) -> JsonObject:
    return {
        fact.name: {member: value for member in fact.shown if (value := subject.facts[fact.name][member])}
        for fact in ALL_FACTS
        if fact.shown and fact.name in subject.facts
    }


def notes_on(subject: Subject) -> tuple[str, ...]:
    told = ((fact.name, member) for fact in ALL_FACTS if fact.name in subject.facts for member in fact.told)
    return tuple(f"{name} {member}: {'; '.join(it)}" for name, member in told if (it := subject.facts[name][member]))


def footprint_of(subject: Subject) -> Footprint:
    amounts = {}
    for name, counter in subject.profile.counters.items():
        if (amount := counter.amount_in(subject.call.arguments)) is not None:
            amounts[name] = amount
        elif not subject.call.incomplete:
            raise ArgumentError(f"{counter.sum} must be a number from 0 to {MAX_AMOUNT:.0e}, for the counter {name}")
    reads_the_web = subject.capability.is_host_shell and subject.once(hosts)
    return Footprint(subject.profile.tags | {"untrusted"} if reads_the_web else subject.profile.tags, amounts)


def _compute(subject: Subject, *costs: Cost) -> None:
    for fact in ALL_FACTS:
        is_wanted = fact.cost in costs and (fact.cost is Cost.ALWAYS or fact.name in subject.needs)
        if is_wanted and (value := fact.compute(subject)) is not None:
            subject.facts[fact.name] = value
