"""Putting stories together from the records, a page at a time."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap

from sqlalchemy import Connection, func, select

from foresign.evidence.story import Story
from foresign.model.text import JsonObject
from foresign.store.batching import in_batches
from foresign.store.log import RECORD, thread_of
from foresign.store.records import ENTRIES, PAGE, Entry, scan

REAL_DECISION = RECORD.c.rules.is_not(None)
Told = tuple[Entry, Story | None]


def told(connection: Connection, entries: Iterable[Entry]) -> Iterator[Told]:
    """Each entry with its whole story as of the connection's snapshot, or None if it belongs to no call."""
    lately: dict[str, Story] = {}  # or a request with many retries would be counted again for every page
    for page in in_batches(((it, len(it.details_text or "")) for it in entries), most=PAGE):
        calls = _records_by_call(connection, page)
        waiting = {call: it for call, records in calls.items() if (it := _approval_of(records[0]))}
        answered = {it.body["approval"] for it in page if it.body["type"] in ("vote", "grant")}
        wanted = answered.union(waiting.values())
        lately = {it: lately[it] for it in wanted & lately.keys()} | _of_approvals(connection, wanted - lately.keys())
        stories = {
            call: lately.get(waiting[call]) if call in waiting else Story(first, first, outcomes)
            for call, (first, *outcomes) in calls.items()
            if first.body["type"] == "decision"
        }
        for entry in page:
            body = entry.body
            is_answer = body["type"] in ("vote", "grant")
            yield entry, lately.get(body["approval"]) if is_answer else stories.get(body.get("call", ""))


def stories_at(connection: Connection, positions: Sequence[int]) -> Iterator[Story]:
    """Those to which these records belong, in the same order."""

    def entries() -> Iterator[Entry]:
        for start in range(0, len(positions), PAGE):
            some = positions[start : start + PAGE]
            sized = select(RECORD.c.position, func.length(RECORD.c.details)).where(RECORD.c.position.in_(some))
            sizes = dict(connection.execute(sized).all())
            for portion in in_batches((it, sizes[it]) for it in some if it in sizes):
                found = {
                    row[0]: Entry(*row) for row in connection.execute(ENTRIES.where(RECORD.c.position.in_(portion)))
                }
                yield from (found[it] for it in portion)

    return (story for _, story in told(connection, entries()) if story)


def _approval_of(entry: Entry) -> str | None:
    """A dry run may name a request that it looked at, but is no attempt of that call."""
    return None if "dry_run" in entry.body else thread_of(entry.body)


def _records_by_call(connection: Connection, page: list[Entry]) -> dict[str, list[Entry]]:
    """Each attempt's decision, and then its outcomes. Most are whole within the page."""
    calls: dict[str, list[Entry]] = defaultdict(list)
    for entry in page:
        if entry.body["type"] in ("decision", "outcome"):
            calls[entry.body["call"]].append(entry)
    return calls | _looked_up(connection, [call for call, records in calls.items() if not _is_whole(records)])


def _is_whole(records: list[Entry]) -> bool:
    """Only an unknown outcome can be followed by another."""
    first, last = records[0].body, records[-1].body
    if first["type"] != "decision":
        return False
    return not (first["dispatched"] or "unpermitted" in first) or last.get("status", "unknown") != "unknown"


def _looked_up(connection: Connection, calls: Collection[str]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = defaultdict(list)
    query = ENTRIES.where(RECORD.c.call.in_(calls), RECORD.c.type != "vote")
    for row in sorted(connection.execute(query)) if calls else ():
        found[(entry := Entry(*row)).body["call"]].append(entry)
    return found


def _contexts_between(connection: Connection, approval: str, first: int, last: int) -> list[JsonObject]:
    """Each different session and set of paths."""
    between = RECORD.c.approval == approval, REAL_DECISION, RECORD.c.position.between(first + 1, last - 1)
    contexts: dict[str, JsonObject] = {}
    for attempt in scan(connection, *between, at_once=20):
        context = attempt.detail("context", {})
        places = {name: context[name] for name in ("scope", "paths", "aliases") if name in context}
        contexts[repr(places)] = places
    return list(contexts.values())


def _of_approvals(connection: Connection, approvals: Collection[str]) -> dict[str, Story]:
    if not approvals:
        return {}
    theirs, position = RECORD.c.approval.in_(approvals), RECORD.c.position
    kinds = RECORD.c.approval, RECORD.c.decision, RECORD.c.rules
    folded = select(
        *kinds, func.min(position).label("first"), func.max(position).label("last"), func.count().label("n")
    )
    attempts = defaultdict(list)
    for row in connection.execute(folded.where(theirs, REAL_DECISION).group_by(*kinds)):
        attempts[row.approval].append(row)
    ends = {it: (min(row.first for row in rows), max(row.last for row in rows)) for it, rows in attempts.items()}
    wanted = ENTRIES.where(position.in_({it for pair in ends.values() for it in pair}))
    decisions = {row[0]: Entry(*row) for row in connection.execute(wanted)}
    answers = defaultdict(list)
    for entry in starmap(Entry, sorted(connection.execute(ENTRIES.where(theirs, RECORD.c.type != "decision")))):
        answers[entry.body["approval"]].append(entry)
    sent = _looked_up(connection, [it.body["call"] for it in decisions.values() if it.body["dispatched"]])
    return {
        approval: Story(
            decisions[first],
            decisions[last],
            sent.get(decisions[last].body["call"], [])[1:],
            answers[approval],
            sum(row.n for row in attempts[approval]),
            [(row.decision, json.loads(row.rules)) for row in attempts[approval]],
            partial(_contexts_between, connection, approval, first, last),
        )
        for approval, (first, last) in ends.items()
    }
