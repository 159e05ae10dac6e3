"""Putting stories together from the records, a page at a time."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap

from sqlalchemy import Connection, func, select

from foresign.evidence.stories.story import Story
from foresign.model.text import JsonObject
from foresign.store.batching import in_batches
from foresign.store.log import RECORD, thread_of
from foresign.store.records import ENTRIES, PAGE, Entry, scan

REAL_DECISION = RECORD.c.rules.is_not(None)
EntryWithStory = tuple[Entry, Story | None]


def with_stories(connection: Connection, entries: Iterable[Entry]) -> Iterator[EntryWithStory]:
    """Each entry with its whole story as of the connection's snapshot, or None if it belongs to no call."""
    held: dict[str, Story] = {}  # kept from page to page, or a request with many retries would be counted for each
    for page in in_batches(((entry, len(entry.details_text or "")) for entry in entries), most=PAGE):
        calls = _records_by_call(connection, page)
        waiting = {call: approval for call, records in calls.items() if (approval := _approval_of(records[0]))}
        answered = {entry.body["approval"] for entry in page if entry.body["type"] in ("vote", "grant")}
        wanted = answered.union(waiting.values())
        held = {approval: story for approval, story in held.items() if approval in wanted}
        held |= _of_approvals(connection, wanted - held.keys())
        stories = {
            call: held.get(waiting[call]) if call in waiting else Story(first, first, outcomes)
            for call, (first, *outcomes) in calls.items()
            if first.body["type"] == "decision"
        }
        for entry in page:
            body = entry.body
            is_answer = body["type"] in ("vote", "grant")
            yield entry, held.get(body["approval"]) if is_answer else stories.get(body.get("call", ""))


def stories_at(connection: Connection, positions: Sequence[int]) -> Iterator[Story]:
    """Those to which these records belong, in the same order."""

    def entries() -> Iterator[Entry]:
        for start in range(0, len(positions), PAGE):
            some = positions[start : start + PAGE]
            sized = select(RECORD.c.position, func.length(RECORD.c.details)).where(RECORD.c.position.in_(some))
            sizes = dict(connection.execute(sized).all())
            for batch in in_batches((position, sizes[position]) for position in some if position in sizes):
                found = _entries_at(connection, batch)
                yield from (found[position] for position in batch)

    return (story for _, story in with_stories(connection, entries()) if story)


def _entries_at(connection: Connection, positions: Collection[int]) -> dict[int, Entry]:
    return {row.position: Entry(*row) for row in connection.execute(ENTRIES.where(RECORD.c.position.in_(positions)))}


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
    summary = func.min(position).label("first"), func.max(position).label("last"), func.count().label("attempts")
    attempts = defaultdict(list)
    for row in connection.execute(select(*kinds, *summary).where(theirs, REAL_DECISION).group_by(*kinds)):
        attempts[row.approval].append(row)
    ends = {
        approval: (min(row.first for row in rows), max(row.last for row in rows)) for approval, rows in attempts.items()
    }
    decisions = _entries_at(connection, {end for pair in ends.values() for end in pair})
    answers = defaultdict(list)
    for entry in starmap(Entry, sorted(connection.execute(ENTRIES.where(theirs, RECORD.c.type != "decision")))):
        answers[entry.body["approval"]].append(entry)
    sent = _looked_up(connection, [entry.body["call"] for entry in decisions.values() if entry.body["dispatched"]])
    return {
        approval: Story(
            decisions[first],
            decisions[last],
            sent.get(decisions[last].body["call"], [])[1:],
            answers[approval],
            sum(row.attempts for row in attempts[approval]),
            [(row.decision, json.loads(row.rules)) for row in attempts[approval]],
            partial(_contexts_between, connection, approval, first, last),
        )
        for approval, (first, last) in ends.items()
    }
