"""The document as a JSON Schema, with this pack's and these tools' names as its enums."""

from collections.abc import Iterable
from typing import Any

from foresign.model.history import Origin
from foresign.model.text import JsonObject
from foresign.policy.document import WEEKDAYS
from foresign.policy.facts_file import FactsFile
from foresign.workbench.toolset import Toolset

TEXT, WHOLE, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
ANY_OBJECT = {"type": "object"}


def _record(member: str, properties: JsonObject) -> JsonObject:
    """`x-kind` is what a member is called when one is misspelt."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "x-kind": member, "properties": properties, **closed}


def _list(item: JsonObject) -> JsonObject:
    return {"type": "array", "items": item}


def _one_of(kind: str, names: Iterable[str]) -> JsonObject:
    return {**TEXT, "x-kind": kind, "enum": sorted(set(map(str, names)))}


def _describe(value: Any) -> JsonObject:
    if isinstance(value, dict):
        return _record("entry of [data]", {name: _describe(member) for name, member in value.items()})
    if isinstance(value, list):
        items = [_describe(item) for item in value]
        return _list(items[0] if items and items.count(items[0]) == len(items) else {})
    return {bool: {"type": "boolean"}, int: WHOLE, float: NUMBER}.get(type(value), TEXT)


def document_schema(facts: FactsFile, tools: Toolset) -> JsonObject:
    capabilities = tools.by_name.values()
    tags = _list(_one_of("tag", [*facts.tags, *(tag for it in capabilities for tag in it.tags)]))
    classes, origin = _list(_one_of("path class", facts.paths)), _one_of("origin", Origin)
    counters = {name: NUMBER if counter.sum else WHOLE for name, counter in facts.counters.items()}
    parts = {
        "principal": {"id": TEXT, "groups": _list(TEXT), "claims": ANY_OBJECT},
        "capability": {
            "name": _one_of("capability", tools.by_name),
            "server": _one_of("server", tools.servers),
            "tool": _one_of("tool", (it.tool for it in capabilities)),
            "tags": tags,
        },
        "facts": {
            **dict.fromkeys(("paths", "hosts", "emails", "email_domains"), _list(TEXT)),
            **dict.fromkeys(("paths_any", "paths_all"), classes),
            "destinations": _list(_record("field", {"kind": TEXT, "value": TEXT, "origin": origin})),
            "provenance": _list(origin),
        },
        "history": {"tags": tags, "counters": _record("counter", counters)},
        "time": {"iso": TEXT, "unix": WHOLE, "hour": WHOLE, "weekday": _one_of("weekday", WEEKDAYS)},
    }
    fields = {name: _record(f"field of {name}", members) for name, members in parts.items()}
    return _record("part of the input", {**fields, "arguments": ANY_OBJECT, "data": _describe(facts.data)})
