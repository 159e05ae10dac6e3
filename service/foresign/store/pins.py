"""Tool definitions, pinned when first seen. A changed one is held back until an operator accepts it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, insert, or_, select, update

from foresign.errors import CheckFailedError
from foresign.model.capability import Capability, Kind
from foresign.model.secrets import SCHEMA_WORDS
from foresign.model.text import JsonObject, to_json
from foresign.store.log import Transaction
from foresign.store.tables import Pin, table_of

PIN = table_of(Pin)


@dataclass(frozen=True)
class Change:
    capability: str
    pinned: JsonObject
    offered: JsonObject
    offered_digest: str


def pinned_digests(connection: Connection) -> dict[str, str]:
    return {row.capability: row.digest for row in connection.execute(select(PIN.c.capability, PIN.c.digest))}


def definitions_with_secrets(connection: Connection) -> dict[str, tuple[str, ...]]:
    """The pinned one and any that is offered in its place, as a changed tool may have dropped a declaration."""
    either = or_(*(text.contains(word) for text in (PIN.c.definition, PIN.c.offered) for word in SCHEMA_WORDS))
    rows = connection.execute(select(PIN.c.capability, PIN.c.definition, PIN.c.offered).where(either))
    return {name: tuple(filter(None, texts)) for name, *texts in rows}


def pinned_tools(connection: Connection) -> list[Capability]:
    rows = connection.execute(select(PIN.c.capability, PIN.c.definition))
    named = ((name.partition("."), json.loads(definition)) for name, definition in rows)
    return [Capability(server, tool, definition, kind=Kind.UPSTREAM_TOOL) for (server, _, tool), definition in named]


def changed(connection: Connection) -> list[Change]:
    rows = connection.execute(select(PIN).where(PIN.c.offered.is_not(None)).order_by(PIN.c.capability))
    return [Change(it.capability, json.loads(it.definition), json.loads(it.offered), it.offered_digest) for it in rows]


def observe(transaction: Transaction, capabilities: Iterable[Capability]) -> None:
    """Pin what is new, and note what differs from its pin."""
    connection = transaction.connection
    pins = {
        it.capability: it for it in connection.execute(select(PIN.c.capability, PIN.c.digest, PIN.c.offered_digest))
    }
    for capability in capabilities:
        name, digest, text = capability.name, capability.digest, to_json(capability.definition)
        pin, change = pins.get(name), update(PIN).where(PIN.c.capability == name)
        if pin is None:
            connection.execute(insert(PIN), {"capability": name, "digest": digest, "definition": text})
            _record(transaction, "pinned", name, digest, text)
        elif digest not in (pin.digest, pin.offered_digest):
            connection.execute(change, {"offered_digest": digest, "offered": text})
            _record(transaction, "changed", name, digest, text)
        elif digest == pin.digest and pin.offered_digest:
            connection.execute(change, {"offered_digest": None, "offered": None})
            _record(transaction, "restored", name, digest, text)


def accept(transaction: Transaction, change: Change, operator: str) -> None:
    """Accept exactly the definition that the operator was shown."""
    text = to_json(change.offered)
    still_offered = (PIN.c.capability == change.capability) & (PIN.c.offered_digest == change.offered_digest)
    values = {"digest": change.offered_digest, "definition": text, "offered_digest": None, "offered": None}
    if not transaction.connection.execute(update(PIN).where(still_offered), values).rowcount:
        raise CheckFailedError(f"{change.capability} has changed again", advice="look at the new difference")
    _record(transaction, "accepted", change.capability, change.offered_digest, text, operator=operator)


def _record(transaction: Transaction, event: str, capability: str, digest: str, text: str, **more: str) -> None:
    fields = {"event": event, "capability": capability, "definition": digest, **more}
    transaction.append("tool", fields, {"definition": text})
    transaction.revise()
