"""Tool definitions, pinned when first seen. A changed one is held back until an operator accepts it."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Connection, delete, insert, select, true, update

from foresign.errors import CheckFailedError
from foresign.model.capability import Capability, Kind
from foresign.model.definition import INSTRUCTIONS, essence_of
from foresign.model.secrets import SCHEMA_WORDS
from foresign.model.text import JsonObject, to_json
from foresign.store.log import Transaction
from foresign.store.tables import EarlierPin, Pin, table_of

PIN, EARLIER = table_of(Pin), table_of(EarlierPin)


@dataclass(frozen=True)
class Change:
    capability: str
    pinned: JsonObject
    offered: JsonObject
    offered_digest: str


Accepted = Mapping[str, Mapping[str, str]]
"""By capability, then by digest: the text of each definition that may run."""


def accepted(connection: Connection) -> Accepted:
    found: dict[str, dict[str, str]] = {}
    for table in PIN, EARLIER:
        for name, digest, text in connection.execute(select(table.c.capability, table.c.digest, table.c.definition)):
            found.setdefault(name, {})[digest] = text
    return found


def pin_of(capability: Capability, pins: Accepted) -> str | None:
    """The digest of the accepted definition that this one counts as."""
    if capability.digest in (known := pins.get(capability.name, {})):
        return capability.digest
    return next(
        (digest for digest, text in known.items() if _essence(text, capability.unpinned) == capability.essence), None
    )


@lru_cache(maxsize=4096)
def _essence(text: str, unpinned: frozenset[str]) -> str:
    return essence_of(json.loads(text), unpinned)


def definitions_with_secrets(connection: Connection, pins: Accepted) -> dict[str, tuple[str, ...]]:
    """The accepted ones and any that is offered in their place, as a changed tool may have dropped a declaration."""
    offered = {change.capability: [to_json(change.offered)] for change in changed(connection)}
    texts = {name: [*known.values(), *offered.get(name, ())] for name, known in pins.items()}
    return {name: tuple(versions) for name, versions in texts.items() if any(map(_may_declare_secrets, versions))}


def _may_declare_secrets(definition: str) -> bool:
    return any(word in definition for word in SCHEMA_WORDS)


def pinned_tools(connection: Connection) -> list[Capability]:
    query = select(PIN.c.capability, PIN.c.definition).where(~PIN.c.capability.endswith(INSTRUCTIONS))
    named = ((name.partition("."), json.loads(definition)) for name, definition in connection.execute(query))
    return [Capability(server, tool, definition, kind=Kind.UPSTREAM_TOOL) for (server, _, tool), definition in named]


def changed(connection: Connection) -> list[Change]:
    rows = connection.execute(select(PIN).where(PIN.c.offered.is_not(None)).order_by(PIN.c.capability))
    return [
        Change(row.capability, json.loads(row.definition), json.loads(row.offered), row.offered_digest) for row in rows
    ]


def observe(transaction: Transaction, capabilities: Iterable[Capability]) -> None:
    """Pin what is new, and note what differs from its pin."""
    connection = transaction.connection
    pins, offers = accepted(connection), {change.capability: change for change in changed(connection)}
    for capability in capabilities:
        name, digest, text = capability.name, capability.digest, to_json(capability.definition)
        offer, change = offers.get(name), update(PIN).where(PIN.c.capability == name)
        if name not in pins:
            connection.execute(insert(PIN), {"capability": name, "digest": digest, "definition": text})
            _record(transaction, "pinned", name, digest, text)
        elif not pin_of(capability, pins):
            if not offer or essence_of(offer.offered, capability.unpinned) != capability.essence:
                connection.execute(change, {"offered_digest": digest, "offered": text})
                _record(transaction, "changed", name, digest, text)
        elif offer:
            connection.execute(change, {"offered_digest": None, "offered": None})
            _record(transaction, "restored", name, digest, text)


def keep_in_view(transaction: Transaction, capabilities: Iterable[Capability]) -> None:
    """A tool has room for one waiting change, which a process with another version may have taken or cleared."""
    waiting = {change.capability for change in changed(transaction.connection)}
    observe(transaction, [capability for capability in capabilities if capability.name not in waiting])


def accept(transaction: Transaction, change: Change, operator: str) -> None:
    """Accept exactly the definition that the operator was shown. The one that was pinned stays accepted."""
    text = to_json(change.offered)
    pinned = select(PIN.c.capability, PIN.c.digest, PIN.c.definition).where(PIN.c.capability == change.capability)
    transaction.connection.execute(insert(EARLIER).from_select(["capability", "digest", "definition"], pinned))
    still_offered = (PIN.c.capability == change.capability) & (PIN.c.offered_digest == change.offered_digest)
    values = {"digest": change.offered_digest, "definition": text, "offered_digest": None, "offered": None}
    if not transaction.connection.execute(update(PIN).where(still_offered), values).rowcount:
        raise CheckFailedError(f"{change.capability} has changed again", advice="look at the new difference")
    _record(transaction, "accepted", change.capability, change.offered_digest, text, operator=operator)


def retire_earlier(transaction: Transaction, capabilities: Collection[str] | None, operator: str) -> list[str]:
    """Leave each tool, or each of these, only its newest pin. Return the tools that had more."""
    which = EARLIER.c.capability.in_(capabilities) if capabilities else true()
    rows = transaction.connection.execute(select(EARLIER).where(which)).all()
    transaction.connection.execute(delete(EARLIER).where(which))
    for row in rows:
        _record(transaction, "retired", row.capability, row.digest, row.definition, operator=operator)
    return sorted({row.capability for row in rows})


def _record(transaction: Transaction, event: str, capability: str, digest: str, text: str, **more: str) -> None:
    fields = {"event": event, "capability": capability, "definition": digest, **more}
    transaction.append("tool", fields, {"definition": text})
    transaction.revise()
