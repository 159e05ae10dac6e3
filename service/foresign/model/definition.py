"""Tool definitions as servers really write them: what strict clients can be shown, and what counts as a change."""

from collections.abc import Collection, Sequence
from typing import Any

from foresign.model.text import JsonObject, digest_of

INSTRUCTIONS = "server/instructions"
"""A server's instructions are pinned as if they were a tool of this name."""
EVERYTHING = ""
UNORDERED = frozenset({"required", "enum", "type", "examples", "tags", "anyOf", "oneOf", "allOf"})
DATA = frozenset({"const", "default", "enum", "examples"})
# Models' hosts turn a schema into a grammar, and some fail the whole request over one of these.
NOT_PORTABLE = frozenset({"pattern", "maxLength", "minProperties", "maxProperties"})


def tidy(definition: JsonObject) -> JsonObject:
    """The TypeScript SDK drops the whole list over a null, or over a schema's top level that is not just so."""
    tidied = {name: value for name, value in definition.items() if value is not None}
    for name in ("annotations", "execution"):
        if isinstance(part := tidied.get(name), dict):
            tidied[name] = {key: value for key, value in part.items() if value is not None}
    for name, schema in {
        "inputSchema": tidied.get("inputSchema") or {},
        "outputSchema": tidied.get("outputSchema"),
    }.items():
        if isinstance(schema, dict):
            tidied[name] = _tidy_top({"type": "object", **schema} if name == "inputSchema" else schema)
    return tidied


def _tidy_top(schema: JsonObject) -> JsonObject:
    tidied = dict(schema)
    if not isinstance(tidied.get("required", []), list):
        del tidied["required"]
    if isinstance(members := tidied.get("properties"), dict):
        tidied["properties"] = {
            name: member if isinstance(member, dict) else {"not": {}} if member is False else {}
            for name, member in members.items()
        }
    else:
        tidied.pop("properties", None)
    return tidied


def plainest(schema: JsonObject) -> JsonObject:
    """One of Foresign's own schemas, as every host takes it. The whole schema is still what is enforced."""
    plain = {keyword: value for keyword, value in schema.items() if keyword not in NOT_PORTABLE}
    if isinstance(plain.get("type"), list):
        plain["type"] = plain["type"][0]
    if "properties" in plain:
        plain["properties"] = {name: plainest(member) for name, member in plain["properties"].items()}
    if plain.get("type") == "array":
        plain["items"] = plainest(plain.get("items", {}))
    else:
        plain = {keyword: value for keyword, value in plain.items() if keyword not in ("items", "maxItems")}
    return plain


def essence_of(definition: JsonObject, unpinned: Collection[str]) -> str:
    """The same for two definitions that differ only in order, or in the fields at these dotted paths."""
    paths = [path.split(".") for path in unpinned]
    return digest_of(None if EVERYTHING in unpinned else _in_order(definition, "", paths))


def _in_order(value: Any, keyword: str, unpinned: Sequence[list[str]]) -> Any:
    if isinstance(value, dict):
        return {
            name: member if keyword in DATA else _in_order(member, "" if keyword == "properties" else name, below)
            for name, member in value.items()
            if [] not in (below := [path[1:] for path in unpinned if path[0] in (name, "*")])
        }
    if keyword == "default":
        return _default_in_order(value)
    if isinstance(value, list):
        items = value if keyword in DATA else [_in_order(item, "", unpinned) for item in value]
        return sorted(items, key=digest_of) if keyword in UNORDERED else items
    return value


def _default_in_order(value: Any) -> Any:
    """Servers make a default from a set of names, as a list or as text. Numbers keep their order."""
    is_listed_in_text = isinstance(value, str) and "," in value
    names = [name.strip(" {}[]()'\"") for name in value.split(",")] if is_listed_in_text else value
    is_names = isinstance(names, list) and all(isinstance(name, str) and name[:1].isalpha() for name in names)
    return {type(value).__name__: sorted(names)} if is_names else value
