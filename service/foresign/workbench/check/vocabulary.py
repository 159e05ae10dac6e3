"""The document as a JSON Schema, with this pack's and these tools' names as its enums."""

import re
from typing import Any

from foresign.facts.fact import NUMBER, TEXT, WHOLE, list_of, one_of, record_of
from foresign.facts.facts_file import FactsFile
from foresign.facts.gather import ALL_FACTS
from foresign.facts.policy_input import WEEKDAYS
from foresign.model.text import JsonObject
from foresign.workbench.catalogue import Catalogue

ANY_OBJECT = {"type": "object"}
NUMERAL = re.compile(r"\s*[-+]?\d[\d_,]*(?:\.\d+)?\s*")


def _describe(value: Any) -> JsonObject:
    if isinstance(value, dict):
        return record_of("entry of [data]", {name: _describe(member) for name, member in value.items()})
    if isinstance(value, list):
        items = [_describe(item) for item in value]
        are_alike = all(item == items[0] for item in items) or all(item.get("type") == "string" for item in items)
        return list_of(items[0] if items and are_alike else {})
    if isinstance(value, str):
        return {**TEXT, "x-numeral": True} if NUMERAL.fullmatch(value) else TEXT
    return {bool: {"type": "boolean"}, int: WHOLE}.get(type(value), NUMBER)


def document_schema(facts: FactsFile, tools: Catalogue) -> JsonObject:
    capabilities = tools.by_name.values()
    own_tags = (tag for tool in capabilities for tag in tool.tags)
    tags = list_of(one_of("tag", ["trusted", "untrusted", *facts.tags, *own_tags]))
    counters = {name: NUMBER if counter.sum else WHOLE for name, counter in facts.counters.items()}
    clock_face = {"hour": WHOLE, "weekday": one_of("weekday", WEEKDAYS)}
    parts = {
        "principal": {"id": TEXT, "groups": list_of(TEXT), "claims": ANY_OBJECT},
        "capability": {
            "name": one_of("capability", tools.by_name),
            "server": one_of("server", tools.servers),
            "tool": one_of("tool", (tool.tool for tool in capabilities)),
            "tags": tags,
        },
        "facts": {fact.name: fact.schema(facts) for fact in ALL_FACTS},
        "history": {"tags": tags, "counters": record_of("counter", counters)},
        "time": {
            "iso": TEXT,
            "unix": WHOLE,
            **clock_face,
            "local": record_of("field of local", clock_face),
            "windows": list_of(one_of("time window", facts.time.windows)),
        },
    }
    optional = [fact.name for fact in ALL_FACTS if fact.is_optional]
    fields = {name: record_of(f"field of {name}", members, optional) for name, members in parts.items()}
    return record_of("part of the input", {**fields, "arguments": ANY_OBJECT, "data": _describe(facts.data)})
