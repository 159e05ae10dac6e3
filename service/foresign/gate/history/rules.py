"""The rules of history, whatever ledger it is kept in.

- A scope has the tags of what has run in it. It keeps a tag for a set time after its last use.
- A counter is a principal's total over a sliding window. It includes the call that is being judged.
- A call that does not run leaves nothing. A dry run sees what its plan's earlier steps would have left.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Protocol

from foresign.facts.declared.destinations import ANYTHING_ELSE, destinations_of
from foresign.facts.fact import FactContext
from foresign.facts.facts_file import Counter
from foresign.facts.gather import FROM_SIGHTINGS
from foresign.model.history import History, HistoryDelta, Origin
from foresign.model.principal import Caller

NAMED_KINDS = ("principal", "hook", "session")
"""Any other scope is one process's, as are those in the records that release 0.1 made over stdio."""


class Readable(Protocol):
    def marks(self, principal: str, now: datetime) -> Iterable[tuple[str, str]]:
        """Each of its tags, after the scope that has it."""

    def total(self, principal: str, counter: str, since: datetime) -> Decimal: ...

    def origins(self, scope: str, values: Collection[str], now: datetime) -> Mapping[str, str]: ...


class Ledger(Readable, Protocol):
    def mark(self, caller: Caller, tags: frozenset[str], lifetime: float) -> None: ...

    def count(self, principal: str, counter: str, amount: Decimal, window: float) -> None: ...


def past_of(ledger: Readable, context: FactContext, moment: datetime, needs: Collection[str]) -> HistoryDelta:
    """What the caller's earlier calls have left."""
    caller, counters = context.call.caller, context.facts_file.counters if "counters" in needs else {}
    return HistoryDelta(
        tags_of(ledger, caller, moment) if "tags" in needs else frozenset(),
        {
            name: ledger.total(caller.principal.id, counter.stored_as(name), moment - timedelta(seconds=counter.window))
            for name, counter in counters.items()
        },
    )


def tags_of(ledger: Readable, caller: Caller, moment: datetime) -> frozenset[str]:
    return frozenset(tag for _, tag in _shared_marks(ledger, caller, moment))


def _shared_marks(ledger: Readable, caller: Caller, moment: datetime) -> list[tuple[str, str]]:
    own = caller.history_scope
    marks = ledger.marks(caller.principal.id, moment)
    return [(scope, tag) for scope, tag in marks if scope == own or _share_tags(_kind_of(scope), _kind_of(own))]


def _share_tags(kind: str, other: str) -> bool:
    """What a principal reads through a hook counts for its MCP calls, and the reverse."""
    return kind != other and {kind, other} != {"process", "principal"}


def _kind_of(scope: str) -> str:
    return kind if (kind := scope.partition(":")[0]) in NAMED_KINDS else "process"


def sightings_of(ledger: Readable, context: FactContext) -> dict[str, str]:
    if not context.needs & FROM_SIGHTINGS:
        return {}
    if not (values := [destination.value for destination in context.once(destinations_of)]):
        return {}
    caller, asked = context.call.caller, [*values, ANYTHING_ELSE]
    origins = dict(ledger.origins(caller.history_scope, asked, context.now))
    for scope in {scope for scope, tag in _shared_marks(ledger, caller, context.now) if tag == "untrusted"} - {
        caller.history_scope
    }:
        seen = ledger.origins(scope, asked, context.now)
        origins = {value: origin for value, origin in seen.items() if origin == Origin.UNTRUSTED} | origins
    return {value: origin for value in values if (origin := origins.get(value) or origins.get(ANYTHING_ELSE))}


def history_of(context: FactContext, past: HistoryDelta, sightings: Mapping[str, str]) -> History:
    """The parts that the call's rules read."""
    before, needs = past + context.call.assumed, context.needs
    counters = {
        name: context.history_delta.on_top_of(name, before.amounts.get(name, Decimal(0)))
        for name in context.facts_file.counters
    }
    return History(
        before.tags if "tags" in needs else None,
        counters if "counters" in needs else None,
        sightings if needs & FROM_SIGHTINGS else None,
    )


def read_history(ledger: Readable, context: FactContext, moment: datetime) -> History:
    return history_of(context, past_of(ledger, context, moment, context.needs), sightings_of(ledger, context))


def add(
    ledger: Ledger, caller: Caller, history_delta: HistoryDelta, counters: Mapping[str, Counter], lifetime: float
) -> None:
    """For a call that runs."""
    for name, amount in history_delta.amounts.items():
        ledger.count(caller.principal.id, counters[name].stored_as(name), amount, counters[name].window)
    if history_delta.tags:
        ledger.mark(caller, history_delta.tags, lifetime)
